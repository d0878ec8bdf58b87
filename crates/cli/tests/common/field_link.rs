//! A slow link that keeps dropping, between a station and all three nodes.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Quality {
    /// Each way, over all connections together.
    pub bytes_per_second: f64,
    pub round_trip: Duration,
}

pub struct FieldLink {
    quality: Quality,
    /// Up, then down.
    directions: [Direction; 2],
    open: Mutex<Vec<TcpStream>>,
    /// It goes down for good once so many bytes have gone up.
    pub fails_after: AtomicUsize,
}

struct Direction {
    free_at: Mutex<Instant>,
    carried: AtomicUsize,
}

impl FieldLink {
    pub fn new(quality: Quality) -> Arc<Self> {
        let direction = |()| Direction {
            free_at: Mutex::new(Instant::now()),
            carried: AtomicUsize::new(0),
        };
        Arc::new(Self {
            quality,
            directions: [(); 2].map(direction),
            open: Mutex::default(),
            fails_after: AtomicUsize::new(usize::MAX),
        })
    }

    /// The bytes that have gone up, and down.
    pub fn carried(&self) -> [usize; 2] {
        self.directions
            .each_ref()
            .map(|direction| direction.carried.load(Ordering::Relaxed))
    }

    /// A loopback port that leads to another, over this link.
    pub fn lead_to(self: &Arc<Self>, target: u16) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let link = self.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", target)) else {
                    continue;
                };
                let copy = |stream: &TcpStream| stream.try_clone().unwrap();
                link.open.lock().unwrap().extend([copy(&near), copy(&far)]);
                link.clone().carry(0, copy(&near), copy(&far));
                link.clone().carry(1, far, near);
            }
        });
        port
    }

    pub fn drop_connections(&self) {
        for stream in self.open.lock().unwrap().drain(..) {
            stream.shutdown(Shutdown::Both).ok();
        }
    }

    fn carry(self: Arc<Self>, direction: usize, mut from: TcpStream, mut to: TcpStream) {
        // It holds what is on its way, and no more.
        let (sender, receiver) = mpsc::sync_channel::<(Instant, Vec<u8>)>(64);
        to.set_nodelay(true).ok();
        thread::spawn(move || {
            let Direction { free_at, carried } = &self.directions[direction];
            let mut packet = [0; 4096];
            while let Ok(count @ 1..) = from.read(&mut packet) {
                if self.carried()[0] > self.fails_after.load(Ordering::Relaxed) {
                    return self.drop_connections();
                }
                let mut free_at = free_at.lock().unwrap();
                let sending = Duration::from_secs_f64(count as f64 / self.quality.bytes_per_second);
                let sent = Instant::now().max(*free_at) + sending;
                *free_at = sent;
                drop(free_at);
                thread::sleep(sent.saturating_duration_since(Instant::now()));
                carried.fetch_add(count, Ordering::Relaxed);
                if sender
                    .send((sent + self.quality.round_trip / 2, packet[..count].to_vec()))
                    .is_err()
                {
                    return;
                }
            }
        });
        thread::spawn(move || {
            for (due, bytes) in receiver {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                if to.write_all(&bytes).is_err() {
                    return;
                }
            }
            to.shutdown(Shutdown::Write).ok();
        });
    }
}
