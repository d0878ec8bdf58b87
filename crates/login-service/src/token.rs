//! The JSON Web Tokens that a login earns.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde_json::{Value, json};
use veilmatch_node::encoding::Fixed;
use veilmatch_node::keys::SecretKey;
use veilmatch_node::process::now;

pub(crate) struct Issuer(SecretKey);

impl Issuer {
    pub fn new(server_key: &SecretKey) -> Self {
        Self(server_key.child("veilmatch login token key 1"))
    }

    fn key_id(&self) -> String {
        BASE64.encode(&self.0.public()[..9])
    }

    /// The public key, as a JWK set.
    pub fn keys(&self) -> Value {
        json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "use": "sig", "alg": "EdDSA", "kid": self.key_id(), "x": BASE64.encode(&*self.0.public())}]})
    }

    pub fn issue(&self, server: &str, account: &str, seconds: u32) -> String {
        let header = json!({"alg": "EdDSA", "typ": "JWT", "kid": self.key_id()});
        let claims = json!({"iss": server, "sub": account, "iat": now(), "exp": now() + u64::from(seconds), "jti": Fixed::<16>::random().hex()});
        let signed = [header, claims]
            .map(|part| BASE64.encode(part.to_string()))
            .join(".");
        format!(
            "{signed}.{}",
            BASE64.encode(&*self.0.sign(signed.as_bytes()))
        )
    }
}
