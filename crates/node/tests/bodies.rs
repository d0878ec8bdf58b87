//! Bodies that have stalled must not use up the memory of those that have not.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::routing::post;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use veilmatch_node::body::BodyLimits;
use veilmatch_node::client::{Connection, Method};
use veilmatch_node::keys::SecretKey;
use veilmatch_node::server;
use veilmatch_node::tls::Endpoint;

const BODY: usize = 1000;

#[tokio::test]
async fn a_stalled_body_gives_its_memory_to_one_that_arrives() {
    let key = SecretKey::generate();
    let endpoint = Endpoint::new(&key);
    let listener = server::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let limits = Arc::new(BodyLimits::new(BODY, BODY));
    let read = move |request: Request| async move { limits.read(request).await.map(drop) };

    let callers = async {
        let mut stalled = endpoint.dial_http(&address, key.public()).await.unwrap();
        let most = format!(
            "POST / HTTP/1.1\r\nContent-Length: {BODY}\r\n\r\n{}",
            "x".repeat(BODY - 1)
        );
        stalled.write_all(most.as_bytes()).await.unwrap();
        stalled.flush().await.unwrap();
        tokio::time::sleep(Duration::from_secs(1)).await;

        let mut connection = Connection::open(&endpoint, &address, key.public())
            .await
            .unwrap();
        connection
            .call(Method::POST, "/", vec![0; BODY])
            .await
            .unwrap();
        assert_eq!(
            stalled.read(&mut [0]).await.unwrap_or(0),
            0,
            "it is dropped without an answer"
        );
    };
    let routes = Router::new().route("/", post(read));
    server::serve(
        listener,
        &endpoint,
        routes,
        server::PATIENCE,
        |_| false,
        |_, _| (),
        callers,
    )
    .await;
}
