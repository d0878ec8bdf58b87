//! Services as real processes, and a relay that can cut or delay the link between two of them.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// The first of three free loopback ports, below those that the system hands out.
pub fn free_ports() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let next =
        || 20_000 + (std::process::id() % 80) as u16 * 150 + TAKEN.fetch_add(3, Ordering::Relaxed);
    std::iter::repeat_with(next)
        .find(|&base| (base..base + 3).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok()))
        .unwrap()
}

/// What a metrics listener on this port says, which is nothing if it hangs up.
pub fn scrape(port: u16) -> String {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let mut answer = String::new();
    stream
        .write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
        .ok();
    stream.read_to_string(&mut answer).ok();
    answer
}

/// A process that gets SIGKILL when dropped.
pub struct Running(pub Child);

impl Running {
    /// Sends SIGTERM, and says whether the process then ended well.
    pub fn terminate(mut self) -> bool {
        self.signal("TERM");
        self.0.wait().unwrap().success()
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh")
                .arg("-c")
                .arg(format!("kill -{name} {}", self.0.id()))
                .status()
                .unwrap()
                .success()
        );
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// Waits up to a minute for a condition, whose error says what it saw instead.
#[track_caller]
pub fn eventually<T>(mut condition: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match condition() {
            Ok(value) => return value,
            Err(seen) => assert!(
                started.elapsed().as_secs() < 60,
                "still, after a minute: {seen}"
            ),
        }
        thread::sleep((started.elapsed() / 10).min(Duration::from_millis(100)));
    }
}

/// Waits up to a minute until some text has these words in it.
#[track_caller]
pub fn await_words(words: &str, mut read: impl FnMut() -> String) {
    eventually(|| {
        let text = read();
        if text.contains(words) {
            Ok(())
        } else {
            Err(text)
        }
    });
}

/// Passes loopback connections on to a port.
pub struct Relay {
    pub port: u16,
    cut: Arc<AtomicBool>,
}

impl Relay {
    pub fn to(target: u16, delay: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            port: listener.local_addr().unwrap().port(),
            cut: Arc::default(),
        };
        let cut = relay.cut.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                if let Ok(far) = TcpStream::connect(("127.0.0.1", target)) {
                    pump(
                        near.try_clone().unwrap(),
                        far.try_clone().unwrap(),
                        delay,
                        cut.clone(),
                    );
                    pump(far, near, delay, cut.clone());
                }
            }
        });
        relay
    }

    /// While cut, bytes vanish and neither end is told.
    pub fn set_cut(&self, cut: bool) {
        self.cut.store(cut, Ordering::Relaxed);
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, delay: Duration, cut: Arc<AtomicBool>) {
    let (sender, receiver) = mpsc::channel::<(Instant, Vec<u8>)>();
    to.set_nodelay(true).ok();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 20];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            if !cut.load(Ordering::Relaxed) {
                sender
                    .send((Instant::now() + delay, buffer[..count].to_vec()))
                    .ok();
            }
        }
    });
    thread::spawn(move || {
        for (due, bytes) in receiver {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes).ok();
        }
        to.shutdown(std::net::Shutdown::Write).ok();
    });
}
