//! TLS 1.3 between holders of known keys. There is no authority: a certificate only carries a key.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, DistinguishedName, SignatureScheme};
use tokio::io::BufReader;
use tokio::net::TcpStream;
#[cfg(feature = "server")]
use tokio_rustls::TlsAcceptor;
use tokio_rustls::TlsConnector;
use tokio_socks::tcp::Socks5Stream;

use crate::encoding::Bytes;
use crate::error::Outage;
use crate::keys::{PublicKey, SecretKey};
use crate::{Error, Result};

/// An open connection.
pub type Stream = tokio_rustls::TlsStream<BufReader<TcpStream>>;

/// What a connection is for, as ALPN names it.
const HTTP: &[u8] = b"http/1.1";
pub(crate) const PEER: &[u8] = b"veilmatch-peer/1";

/// What comes before an Ed25519 key in a certificate, by RFC 8410.
const ED25519_KEY_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
/// What one system call may read or write. Left alone, rustls reads a record at a time.
const BUFFER: usize = 256 << 10;
const ONION_TIME: Duration = Duration::from_secs(90);
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// One key's means of making and taking connections.
#[derive(Clone)]
pub struct Endpoint {
    provider: Arc<CryptoProvider>,
    certificate: Arc<SingleCertAndKey>,
    socks: Option<String>,
}

impl Endpoint {
    /// The endpoint that proves it holds `key`.
    pub fn new(key: &SecretKey) -> Self {
        let mut provider = aws_lc_rs::default_provider();
        provider
            .cipher_suites
            .sort_by_key(|&suite| suite != aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256);
        let certify = || -> Result<CertifiedKey, Box<dyn std::error::Error>> {
            let document = key.signing().to_pkcs8v1()?;
            let der = PrivateKeyDer::Pkcs8(document.as_ref().into());
            let certificate = rcgen::CertificateParams::new(["veilmatch".to_owned()])?
                .self_signed(&rcgen::KeyPair::try_from(&der)?)?;
            Ok(CertifiedKey::from_der(
                vec![certificate.into()],
                der.clone_key(),
                &provider,
            )?)
        };
        let certificate = Arc::new(
            certify()
                .expect("any Ed25519 key makes a certificate")
                .into(),
        );
        Self {
            provider: Arc::new(provider),
            certificate,
            socks: None,
        }
    }

    /// Reaches onion addresses through Tor's SOCKS port at this address.
    pub fn with_socks(self, socks: Option<String>) -> Self {
        Self { socks, ..self }
    }

    fn verifier(&self, expected: Option<PublicKey>) -> Arc<Verifier> {
        Arc::new(Verifier {
            provider: self.provider.clone(),
            expected,
        })
    }

    /// Takes callers with any key or none. Whoever handles a connection checks [`peer_key`].
    #[cfg(feature = "server")]
    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        let mut config = rustls::ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("the provider has TLS 1.3")
            .with_client_cert_verifier(self.verifier(None))
            .with_cert_resolver(self.certificate.clone());
        config.alpn_protocols = vec![HTTP.into(), PEER.into()];
        config.send_tls13_tickets = 0;
        Arc::new(config).into()
    }

    /// Opens a connection for a [`crate::channel::Channel`] to the holder of `key`.
    pub async fn dial_peer(&self, address: &str, key: PublicKey) -> Result<Stream> {
        self.connect(address, key, PEER).await
    }

    /// Opens a connection for HTTP to the holder of `key`.
    pub async fn dial_http(&self, address: &str, key: PublicKey) -> Result<Stream> {
        self.connect(address, key, HTTP).await
    }

    async fn connect(&self, address: &str, key: PublicKey, protocol: &[u8]) -> Result<Stream> {
        let mut config = ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("the provider has TLS 1.3")
            .dangerous()
            .with_custom_certificate_verifier(self.verifier(Some(key)))
            .with_client_cert_resolver(self.certificate.clone());
        config.alpn_protocols = vec![protocol.into()];
        // An onion name must never go to the ordinary resolver, which would give it away.
        let is_onion = address
            .to_ascii_lowercase()
            .rsplit_once(':')
            .is_some_and(|(host, _)| host.trim_end_matches('.').ends_with(".onion"));
        if is_onion && self.socks.is_none() {
            return Err(Error::input(format!(
                "{address} is an onion address; set socks to Tor's SOCKS port"
            )));
        }
        let proxy = if is_onion {
            self.socks.as_deref()
        } else {
            None
        };
        let connect = async {
            let tcp = match proxy {
                Some(proxy) => Socks5Stream::connect(proxy, address)
                    .await
                    .map_err(io::Error::other)?
                    .into_inner(),
                None => TcpStream::connect(address).await?,
            };
            let name = ServerName::from(tcp.peer_addr()?.ip());
            TlsConnector::from(Arc::new(config))
                .connect(name, tune(tcp)?)
                .await
        };
        let stream = within(if is_onion { ONION_TIME } else { HANDSHAKE_TIME }, connect).await;
        stream.map(widen).map_err(|source| {
            let address = address.to_owned();
            Outage::Unreachable { address, source }.into()
        })
    }
}

/// Keep-alives end a wait for an answer from a host that has lost power, or the connection.
fn tune(tcp: TcpStream) -> io::Result<BufReader<TcpStream>> {
    let probes = socket2::TcpKeepalive::new()
        .with_time(Duration::from_secs(10))
        .with_interval(Duration::from_secs(2));
    socket2::SockRef::from(&tcp).set_tcp_keepalive(&probes)?;
    tcp.set_nodelay(true)?;
    Ok(BufReader::with_capacity(BUFFER, tcp))
}

fn widen(stream: impl Into<Stream>) -> Stream {
    let mut stream = stream.into();
    match &mut stream {
        Stream::Client(stream) => stream.get_mut().1.set_buffer_limit(Some(BUFFER)),
        Stream::Server(stream) => stream.get_mut().1.set_buffer_limit(Some(BUFFER)),
    }
    stream
}

/// Calls `on_first_byte` once the caller has begun. Until then, the connection has no buffers.
#[cfg(feature = "server")]
pub(crate) async fn accept(
    acceptor: &TlsAcceptor,
    tcp: TcpStream,
    on_first_byte: impl FnOnce(),
) -> io::Result<Stream> {
    let handshake = async {
        tcp.peek(&mut [0]).await?;
        on_first_byte();
        acceptor.accept(tune(tcp)?).await
    };
    within(HANDSHAKE_TIME, handshake).await.map(widen)
}

pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let silent = || {
        io::Error::new(
            io::ErrorKind::TimedOut,
            format!("no answer for {} seconds", limit.as_secs()),
        )
    };
    tokio::time::timeout(limit, work)
        .await
        .unwrap_or_else(|_| Err(silent()))
}

/// The key that the other end proved it holds.
#[cfg(feature = "server")]
pub(crate) fn peer_key(stream: &Stream) -> Option<PublicKey> {
    key_in(stream.get_ref().1.peer_certificates()?.first()?)
}

/// A secret of this connection alone, by RFC 9266. A relay cannot make two connections share it.
pub(crate) fn channel_binding(stream: &Stream) -> Option<[u8; 32]> {
    const LABEL: &[u8] = b"EXPORTER-Channel-Binding";
    match stream {
        Stream::Client(stream) => stream
            .get_ref()
            .1
            .export_keying_material([0; 32], LABEL, None)
            .ok(),
        Stream::Server(stream) => stream
            .get_ref()
            .1
            .export_keying_material([0; 32], LABEL, None)
            .ok(),
    }
}

fn key_in(certificate: &CertificateDer<'_>) -> Option<PublicKey> {
    let info = ParsedCertificate::try_from(certificate)
        .ok()?
        .subject_public_key_info();
    info.strip_prefix(ED25519_KEY_PREFIX)?
        .try_into()
        .ok()
        .map(Bytes)
}

#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    expected: Option<PublicKey>,
}

type Verified<T> = Result<T, rustls::Error>;

/// The part that rustls wants from both kinds of verifier.
macro_rules! handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Verified<HandshakeSignatureValid> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Verified<HandshakeSignatureValid> {
            verify_tls13_signature(
                message,
                certificate,
                signature,
                &self.provider.signature_verification_algorithms,
            )
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verified<ServerCertVerified> {
        match key_in(certificate) {
            key @ Some(_) if key == self.expected => Ok(ServerCertVerified::assertion()),
            _ => Err(rustls::Error::General(
                "its key is not the one on file".to_owned(),
            )),
        }
    }

    handshake_signatures!();
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Verified<ClientCertVerified> {
        Ok(ClientCertVerified::assertion())
    }

    handshake_signatures!();
}
