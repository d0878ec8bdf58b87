//! What the plain steps of any implementation take on this machine, each by one library call.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Instant;
use std::{fmt, thread};

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use base64::Engine;
use base64::engine::Simd;
use base64::engine::general_purpose::PAD;
use veilmatch::kernels::Prg;
use veilmatch::node::keys::{self, SecretKey};

use crate::common::Sandbox;
use crate::sheet::arithmetic;

/// About one share.
const SMALL: usize = 64 << 10;
/// More than any cache holds.
const LARGE: usize = 128 << 20;

/// Seconds, for a byte where it is not for one event.
pub struct Units {
    pub copy: f64,
    pub random: f64,
    pub hash: f64,
    pub cipher: f64,
    pub to_base64: f64,
    pub from_base64: f64,
    /// Both ends.
    pub socket: f64,
    /// From the page cache into memory.
    pub read: f64,
    /// Until it is durable.
    pub write: f64,
    /// Opening and reading a short file.
    pub open: f64,
    /// Making a short write durable.
    pub flush: f64,
    /// One durable SQLite transaction that leaves nothing in its journal.
    pub commit: f64,
    /// Parsing one decimal number.
    pub number: f64,
    pub sign: f64,
    pub verify: f64,
    /// The public-key part of sealing a message, and of opening it.
    pub seal: f64,
    pub unseal: f64,
    /// The same, against quantum computers.
    pub hybrid_seal: f64,
    pub hybrid_unseal: f64,
    /// One short message over loopback, until its reader has it.
    pub message: f64,
    pub process: f64,
}

/// The mean of some runs, in the best of three tries.
fn each<T>(runs: usize, mut work: impl FnMut() -> T) -> f64 {
    let mean = |_| {
        let started = Instant::now();
        (0..runs).for_each(|_| drop(black_box(work())));
        started.elapsed().as_secs_f64() / runs as f64
    };
    (0..3).map(mean).fold(f64::INFINITY, f64::min)
}

/// CPU seconds to send this many bytes over loopback, and get one back.
fn loopback(bytes: usize, runs: usize) -> f64 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut far = listener.accept().unwrap().0;
    [&near, &far]
        .into_iter()
        .for_each(|socket| socket.set_nodelay(true).unwrap());
    let sent = vec![1; bytes];
    let mut received = vec![1; bytes];
    thread::spawn(move || {
        while far
            .read_exact(&mut received)
            .and_then(|()| far.write_all(&[0]))
            .is_ok()
        {}
    });
    arithmetic(runs, |_| {
        near.write_all(&sent)
            .and_then(|()| near.read_exact(&mut [0]))
            .unwrap()
    })
}

impl Units {
    pub fn measure() -> Self {
        let sandbox = Sandbox::new();
        let key = SecretKey::generate();
        let mut rng = Prg::from_os();
        let mut small = rng.uniform::<u8>(SMALL);
        let large = rng.uniform::<u8>(LARGE);
        let mut target = vec![1; LARGE];
        let cipher = LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &[0; 16]).unwrap());
        let base64 = Simd::standard(PAD);
        let text = base64.encode(&small);
        let signature = key.sign(b"message");
        let sealed = keys::seal(&key.sealing_key(), &[], &[]).unwrap();
        let hybrid = key.hybrid().public();
        let hybrid_sealed = hybrid.seal(&[], &[]).unwrap();
        let write = |name: &str, bytes: &[u8]| {
            let mut file = File::create(sandbox.path(name)).unwrap();
            file.write_all(bytes)
                .and_then(|()| file.sync_all())
                .unwrap()
        };
        let mut names = (0..).map(|number: u32| number.to_string());
        let numbers: Vec<String> = small
            .view::<i32>()
            .iter()
            .map(|&value| (value as f32 / 1e10).to_string())
            .collect();
        let database = rusqlite::Connection::open(sandbox.path("database")).unwrap();
        database
            .execute_batch("PRAGMA journal_mode = TRUNCATE; CREATE TABLE rows (value)")
            .unwrap();
        let small_bytes = SMALL as f64;
        let large_bytes = LARGE as f64;
        Self {
            copy: each(8, || black_box(&mut target).copy_from_slice(&large)) / large_bytes,
            random: each(1000, || rng.below(25_601, SMALL / 2)) / small_bytes,
            hash: each(1000, || blake3::hash(&small)) / small_bytes,
            to_base64: each(1000, || base64.encode(&small)) / small_bytes,
            from_base64: each(1000, || base64.decode(&text)) / small_bytes,
            cipher: each(1000, || {
                cipher.seal_in_place_separate_tag(
                    Nonce::assume_unique_for_key([0; 12]),
                    Aad::empty(),
                    &mut small,
                )
            }) / small_bytes,
            socket: loopback(4 << 20, 200) / f64::from(4 << 20),
            // These reuse their memory: a virtual machine's first touch of a page varies twentyfold.
            write: each(1, || write("large", &large)) / large_bytes,
            read: each(1, || {
                File::open(sandbox.path("large"))
                    .unwrap()
                    .read_exact(&mut target)
                    .unwrap()
            }) / large_bytes,
            flush: each(200, || write(&names.next().unwrap(), b"short")),
            commit: each(50, || {
                database.execute("INSERT INTO rows VALUES (1)", []).unwrap()
            }),
            open: each(1000, || fs::read(sandbox.path("99"))),
            number: each(50, || {
                numbers
                    .iter()
                    .map(|number| number.parse::<f64>().unwrap())
                    .sum::<f64>()
            }) / numbers.len() as f64,
            sign: each(500, || key.sign(b"message")),
            verify: each(500, || keys::verify(&key.public(), b"message", &signature)),
            seal: each(500, || keys::seal(&key.sealing_key(), &[], &[])),
            unseal: each(500, || key.unseal(&[], &sealed)),
            hybrid_seal: each(200, || hybrid.seal(&[], &[])),
            hybrid_unseal: each(200, || key.hybrid().unseal(&[], &hybrid_sealed)),
            message: loopback(64, 10_000) / 2.0,
            process: each(50, || sandbox.line("--version")),
        }
    }

    /// Bytes over TLS, at both ends.
    pub fn tls(&self, bytes: f64) -> f64 {
        bytes * (2.0 * self.cipher + self.socket)
    }

    /// Bytes as base64 over TLS.
    pub fn json(&self, bytes: f64) -> f64 {
        bytes * (self.to_base64 + self.from_base64) + self.tls(bytes * 4.0 / 3.0)
    }

    /// A mutual handshake, with two key agreements for the hybrid exchange.
    pub fn handshake(&self) -> f64 {
        2.0 * (self.sign + self.verify + self.seal + self.unseal) + 6.0 * self.message
    }

    /// Bytes kept on disk with a checksum.
    pub fn store(&self, bytes: f64) -> f64 {
        bytes * (self.hash + self.write)
    }

    /// Those bytes read back and checked.
    pub fn load(&self, bytes: f64) -> f64 {
        bytes * (self.hash + self.read)
    }
}

impl fmt::Display for Units {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rates = [
            ("copy", self.copy),
            ("random", self.random),
            ("hash", self.hash),
            ("cipher", self.cipher),
            ("to base64", self.to_base64),
            ("from base64", self.from_base64),
            ("socket", self.socket),
            ("read", self.read),
            ("write", self.write),
        ];
        let events = [
            ("open", self.open),
            ("flush", self.flush),
            ("commit", self.commit),
            ("number", self.number),
            ("sign", self.sign),
            ("verify", self.verify),
            ("seal", self.seal),
            ("unseal", self.unseal),
            ("hybrid seal", self.hybrid_seal),
            ("hybrid unseal", self.hybrid_unseal),
            ("message", self.message),
            ("process", self.process),
        ];
        writeln!(
            f,
            "GB/s: {}",
            rates
                .map(|(name, seconds)| format!("{name} {:.1}", 1e-9 / seconds))
                .join(", ")
        )?;
        write!(
            f,
            "µs: {}",
            events
                .map(|(name, seconds)| format!("{name} {:.2}", 1e6 * seconds))
                .join(", ")
        )
    }
}
