//! Lending a few things to many threads.

use std::sync::{Condvar, Mutex, PoisonError};

pub(crate) struct Pool<T> {
    idle: Mutex<Vec<T>>,
    returned: Condvar,
}

impl<T> Pool<T> {
    pub fn new(things: Vec<T>) -> Self {
        Self {
            idle: Mutex::new(things),
            returned: Condvar::new(),
        }
    }

    /// Waits for a free thing and uses it.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        struct Loan<'a, T>(&'a Pool<T>, Option<T>);
        impl<T> Drop for Loan<'_, T> {
            fn drop(&mut self) {
                self.0
                    .idle
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .extend(self.1.take());
                self.0.returned.notify_one();
            }
        }
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let thing = self
            .returned
            .wait_while(idle, |idle| idle.is_empty())
            .unwrap_or_else(PoisonError::into_inner)
            .pop();
        work(
            Loan(self, thing)
                .1
                .as_mut()
                .expect("the wait ends only when one is idle"),
        )
    }
}
