//! A client must say whose fault a bad answer is.

use axum::Router;
use axum::routing::any;
use veilmatch_node::client::Pool;
use veilmatch_node::keys::SecretKey;
use veilmatch_node::tls::Endpoint;
use veilmatch_node::{Error, Problem, server};

#[tokio::test]
async fn an_unreadable_answer_is_the_servers_fault_and_neither_damage_nor_a_reason_to_retry() {
    let key = SecretKey::generate();
    let endpoint = Endpoint::new(&key);
    let listener = server::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let routes = Router::new()
        .route("/nonsense", any(async || "nonsense"))
        .route("/busy", any(async || Problem::unavailable("not now")))
        .route("/no", any(async || Problem::malformed("never")));

    let client = async {
        let pool = Pool::new(endpoint.clone());
        let get = async |path| pool.get::<bool>(&address, key.public(), path).await;
        assert!(matches!(get("/nonsense").await, Err(Error::Peer(_))));
        assert!(matches!(get("/busy").await, Err(Error::Unavailable(_))));
        assert!(matches!(get("/no").await, Err(Error::Refused(_))));

        let compact = pool.exchange::<bool>(&address, key.public(), "/nonsense", &());
        assert!(matches!(compact.await, Err(Error::Peer(_))));
    };
    server::serve(
        listener,
        &endpoint,
        routes,
        server::PATIENCE,
        |_| false,
        |_, _| (),
        client,
    )
    .await;
}
