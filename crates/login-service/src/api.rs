//! The server.
//!
//! A login or an enrolment is two posts on one connection. `challenge` gives a nonce, and `response`
//! spends it and ends in `Service::log_in` or `Service::enrol`.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use utoipa::OpenApi;
use veilmatch_kernels::{Prg, threads};
use veilmatch_login::{Account, Context, Policy, Scheme, Server};
use veilmatch_node::body::BodyLimits;
use veilmatch_node::config::{self, Watched};
use veilmatch_node::encoding::{Bytes, Fixed};
use veilmatch_node::keys::SecretKey;
use veilmatch_node::operations::with_operations;
use veilmatch_node::server::{self, Caller};
use veilmatch_node::store::Store;
use veilmatch_node::tls::Endpoint;
use veilmatch_node::{Problem, Result, files, process};
use veilmatch_templates::iris::check_id;

use crate::accounts::{self, Accounts, Claim, Enrolment, Limits};
use crate::config::ServerConfig;
use crate::messages::{Challenge, Hello, Order, Response, Verdict};
use crate::readiness::{NotReady, StorageCheck};
use crate::token::Issuer;

const NONCE_TIME: Duration = Duration::from_secs(120);
/// What a refusal allows for looking its account up. It waits out the rest, because the time that
/// the store takes would show whether there is a record, and of what size.
const LOOKUP_TIME: Duration = Duration::from_millis(50);
/// How often the operators are read while no request comes.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
const SMALL_BODY: usize = 8 << 10;
const BODIES_TOGETHER: usize = 2 << 30;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "veilmatch login",
        description = "Biometric login that never shows the server a template."
    ),
    paths(policy, challenge, response, order, keys)
)]
struct Document;

struct Service {
    name: String,
    key: SecretKey,
    issuer: Issuer,
    settings: Watched<ServerConfig>,
    /// That of the policy at the start, which bounds a response.
    shape: [u64; 5],
    accounts: Mutex<Accounts>,
    storage: Arc<StorageCheck>,
    small_bodies: BodyLimits,
    responses: BodyLimits,
    /// One for each core, so that a crowd queues rather than thrashes.
    workers: Semaphore,
    outcomes: Family<[(&'static str, String); 1], Counter>,
}

/// A challenge that a connection has yet to answer. It dies with the connection.
#[derive(Clone)]
struct Pending {
    hello: Arc<Hello>,
    nonce: Fixed<32>,
    enrolment: Option<(Scheme, Policy)>,
    issued: Instant,
}

impl Pending {
    fn is_fresh(&self, now: Instant) -> bool {
        now < self.issued + NONCE_TIME
    }
}

fn invalid(error: veilmatch_login::Error) -> Problem {
    match error {
        veilmatch_login::Error::Invalid => Problem::new(401, "invalid", error),
        // The policy or a record is at fault, which is for the operator to hear.
        veilmatch_login::Error::Input(cause) => veilmatch_node::Error::input(cause).into(),
    }
}

async fn read<T: DeserializeOwned>(
    limits: &BodyLimits,
    request: Request,
) -> Result<(T, impl Send + use<T>), Problem> {
    let (body, memory) = limits.read(request).await?;
    let message = serde_json::from_slice(&body).map_err(Problem::unparsable)?;
    Ok((message, memory))
}

impl Service {
    /// The accounts, told who the operators are now. Those are read under the lock, so that an older
    /// list never follows a newer one.
    fn administered(&self) -> Result<MutexGuard<'_, Accounts>> {
        let mut accounts = accounts::lock(&self.accounts);
        accounts.set_operators(&self.settings.current()?.operators)?;
        Ok(accounts)
    }

    fn context<'a>(&'a self, account: &'a str, nonce: Fixed<32>, caller: &Caller) -> Context<'a> {
        Context {
            server: &self.name,
            account,
            nonce: nonce.0,
            channel: caller.channel,
        }
    }

    fn with_server<T>(&self, settings: &ServerConfig, work: impl FnOnce(Server<'_>) -> T) -> T {
        let capture_devices: Vec<_> = settings.capture_devices.iter().map(|key| key.0).collect();
        work(Server {
            master: &self.key.derive("veilmatch login master 1"),
            capture_devices: &capture_devices,
        })
    }

    /// Starts an enrolment, if its token holds: the scheme, the policy and the server's first message.
    fn invite(
        &self,
        settings: &ServerConfig,
        hello: &Hello,
        token: &str,
        context: &Context<'_>,
    ) -> Result<(Scheme, Policy, Bytes), Problem> {
        block_in_place(|| {
            self.administered()?
                .check_token(&hello.account, token, process::now())
        })?;
        let scheme = settings.offer(hello.scheme)?;
        settings.check_model(hello.model.as_deref())?;
        let invitation = self.with_server(settings, |server| {
            server.invite(scheme, &settings.policy, context, &mut Prg::from_os())
        });
        Ok((scheme, settings.policy, Bytes(invitation.map_err(invalid)?)))
    }

    async fn conclude(
        &self,
        pending: &Pending,
        caller: &Caller,
        message: &[u8],
    ) -> Result<Verdict, Problem> {
        let Pending {
            hello,
            nonce,
            enrolment,
            ..
        } = pending;
        let context = self.context(&hello.account, *nonce, caller);
        let worker = self.workers.acquire().await;
        if let Some(terms) = *enrolment
            && let Some(token) = &hello.token
        {
            return block_in_place(|| {
                self.enrol(terms, token, hello.model.as_deref(), &context, message)
            });
        }
        let started = Instant::now();
        let record = block_in_place(|| accounts::lock(&self.accounts).record(&hello.account))?;
        let time_left = LOOKUP_TIME.saturating_sub(started.elapsed());
        let verdict = block_in_place(|| {
            self.log_in(record.as_deref(), hello.model.as_deref(), &context, message)
        });
        drop(worker);
        if verdict.is_err() {
            tokio::time::sleep(time_left).await;
        }
        verdict
    }

    fn enrol(
        &self,
        (scheme, policy): (Scheme, Policy),
        token: &str,
        model: Option<&str>,
        context: &Context<'_>,
        upload: &[u8],
    ) -> Result<Verdict, Problem> {
        let settings = self.settings.current()?;
        let record = self
            .with_server(&settings, |server| {
                server.enrol(scheme, policy, context, upload)
            })
            .map_err(invalid)?;
        let id = Account::new(&record).map_err(invalid)?.enrolment();
        let model = settings.model_of(model).map(str::to_owned);
        self.administered()?.enrol(
            context.account,
            token,
            Enrolment { id, model, record },
            process::now(),
        )?;
        Ok(Verdict {
            accepted: true,
            token: None,
        })
    }

    /// An account with no record gets the answer that a wrong proof does, after the same work.
    fn log_in(
        &self,
        record: Option<&[u8]>,
        model: Option<&str>,
        context: &Context<'_>,
        message: &[u8],
    ) -> Result<Verdict, Problem> {
        let settings = self.settings.current()?;
        let account = record.map(Account::new).transpose().map_err(invalid)?;
        let attempt = self
            .with_server(&settings, |server| {
                server.login(account.as_ref(), &settings.policy, context, message)
            })
            .map_err(invalid)?;
        let enrolment = account
            .ok_or(invalid(veilmatch_login::Error::Invalid))?
            .enrolment();
        let model = settings.model_of(model);
        let claim = Claim {
            account: context.account,
            enrolment,
            model,
            time: process::now(),
        };
        let limits = Limits {
            in_a_row: settings.max_failures,
            budget: settings.failure_budget,
        };
        let accepted = accounts::decide(&self.accounts, &claim, limits, || attempt.is_accepted())?;
        let token = accepted.then(|| {
            self.issuer
                .issue(&self.name, context.account, settings.token_seconds)
        });
        Ok(Verdict { accepted, token })
    }

    fn readiness(self: &Arc<Self>) -> Result<(), NotReady> {
        let settings = self
            .settings
            .current()
            .map_err(|_| NotReady::Configuration)?;
        settings.offer(None).map_err(NotReady::Policy)?;
        if settings.policy.shape() != self.shape {
            return Err(NotReady::Reshaped);
        }
        let service = self.clone();
        self.storage.run(move || service.administered()?.probe())
    }
}

/// Sees an operator's removal even if the key is put back before any request comes.
fn watch_operators(service: &Weak<Service>) {
    while let Some(service) = service.upgrade() {
        // What fails here fails every invitation and the readiness check too, which report it.
        drop(service.administered());
        drop(service);
        thread::sleep(WATCH_INTERVAL);
    }
}

/// Runs the server that a configuration file describes, until Ctrl-C or SIGTERM.
pub fn serve(config_path: &Path) -> Result<()> {
    let settings = Watched::<ServerConfig>::new(config_path.to_owned());
    let at_start = settings.current()?;
    at_start
        .offer(None)
        .map_err(|problem| files::input_error(config_path, problem))?;
    let key = SecretKey::load(&config::beside(config_path, &at_start.key))?;
    let store = Store::open(
        &config::beside(config_path, &at_start.data),
        None,
        &at_start.store_owner(&key),
    )?;
    let endpoint = Endpoint::new(&key);
    let runtime = process::runtime()?;
    let service = Arc::new(Service {
        name: at_start.name.clone(),
        issuer: Issuer::new(&key),
        key,
        settings,
        shape: at_start.policy.shape(),
        accounts: Mutex::new(Accounts::open(store, &at_start.operators)?),
        storage: Arc::default(),
        small_bodies: BodyLimits::new(SMALL_BODY, BODIES_TOGETHER),
        responses: BodyLimits::new(
            at_start.policy.largest_message() * 4 / 3 + SMALL_BODY,
            BODIES_TOGETHER,
        ),
        workers: Semaphore::new(threads::cores()),
        outcomes: Family::default(),
    });

    let watched = Arc::downgrade(&service);
    thread::spawn(move || watch_operators(&watched));

    let mut metrics = Registry::with_prefix("veilmatch_login");
    metrics.register(
        "responses",
        "Enrolments and logins, by how they ended",
        service.outcomes.clone(),
    );
    let routes = Router::new()
        .route("/v1/policy", get(policy))
        .route("/v1/challenge", post(challenge))
        .route("/v1/response", post(response))
        .route("/v1/accounts", post(order))
        .route("/.well-known/jwks.json", get(keys))
        .with_state(service.clone());
    let checked = service.clone();
    let readiness =
        move || block_in_place(|| checked.readiness()).map_err(|cause| cause.to_string());
    let routes = with_operations(routes, Document::openapi(), readiness);
    let monitors = at_start.monitors.clone();
    veilmatch_node::metrics::serve(&runtime, at_start.metrics.as_deref(), monitors, metrics)?;
    let listener = runtime.block_on(server::bind(&at_start.listen))?;
    tracing::info!(listen = at_start.listen, "listening");
    let is_operator = move |key| {
        service
            .settings
            .current()
            .is_ok_and(|settings| settings.operators.contains(&key))
    };
    runtime.block_on(server::serve(
        listener,
        &endpoint,
        routes,
        NONCE_TIME,
        is_operator,
        |_, _| (),
        process::stop_signal(),
    ));
    Ok(())
}

/// Starts a login or an enrolment. It replaces any challenge that this connection has.
#[utoipa::path(post, path = "/v1/challenge", request_body = Hello, responses(
    (status = 200, description = "A nonce", body = Challenge),
    (status = "4XX", description = "A bad token, or a scheme that is not offered", body = Problem, content_type = "application/problem+json"),
))]
async fn challenge(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Json<Challenge>, Problem> {
    let (hello, _): (Hello, _) = read(&service.small_bodies, request).await?;
    let nonce = Fixed::random();
    let settings = service.settings.current()?;
    check_id(&hello.account).map_err(Problem::malformed)?;
    if let Some(token) = &hello.token {
        check_id(token.trim()).map_err(Problem::malformed)?;
    }
    if let Some(model) = &hello.model {
        check_id(model).map_err(Problem::malformed)?;
    }

    let mut enrolment = None;
    let mut centre = None;
    if let Some(token) = &hello.token {
        let context = service.context(&hello.account, nonce, &caller);
        enrolment = Some(service.invite(&settings, &hello, token, &context)?);
        centre = settings.centre.clone();
    }
    let pending = Pending {
        hello: Arc::new(hello),
        nonce,
        enrolment: enrolment
            .as_ref()
            .map(|&(scheme, policy, _)| (scheme, policy)),
        issued: Instant::now(),
    };
    caller
        .memory
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .insert(pending);
    Ok(Json(Challenge {
        nonce,
        enrolment,
        centre,
    }))
}

/// Answers this connection's challenge, and spends it.
#[utoipa::path(post, path = "/v1/response", request_body = Response, responses(
    (status = 200, description = "The verdict", body = Verdict),
    (status = "4XX", description = "An invalid message, no challenge, or a locked or revoked account", body = Problem, content_type = "application/problem+json"),
))]
async fn response(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Json<Verdict>, Problem> {
    let pending = caller
        .memory
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .remove::<Pending>();
    let (Response { message }, _memory) = read(&service.responses, request).await?;
    let Some(pending) = pending.filter(|pending| pending.is_fresh(Instant::now())) else {
        let detail = "this connection has no challenge, or it is spent or expired";
        return Err(Problem::new(409, "no-challenge", detail));
    };
    let verdict = service.conclude(&pending, &caller, &message).await;
    let outcome = match &verdict {
        Err(problem) => problem.title.as_str(),
        Ok(verdict) if !verdict.accepted => "rejected",
        Ok(verdict) if verdict.token.is_none() => "enrolled",
        Ok(_) => "accepted",
    };
    service
        .outcomes
        .get_or_create(&[("outcome", outcome.to_owned())])
        .inc();
    tracing::info!(outcome, "response");
    verdict.map(Json)
}

/// Invites, unlocks, revokes or deletes. The caller's TLS certificate must carry an operator's key.
#[utoipa::path(post, path = "/v1/accounts", operation_id = "accounts", request_body = Order, responses(
    (status = 200, description = "The token for an invitation, or null", body = Option<String>),
    (status = "4XX", description = "Not an operator, or no such account", body = Problem, content_type = "application/problem+json"),
))]
async fn order(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Json<Option<String>>, Problem> {
    let (Order { account, change }, _) = read(&service.small_bodies, request).await?;
    check_id(&account).map_err(Problem::malformed)?;
    let token = block_in_place(|| {
        service
            .administered()?
            .change(caller.key, &account, change, process::now())
    })?;
    tracing::info!(?change, "order");
    Ok(Json(token))
}

/// The keys that check this server's tokens.
#[utoipa::path(get, path = "/.well-known/jwks.json", responses((status = 200, description = "A JWK set")))]
async fn keys(State(service): State<Arc<Service>>) -> Json<serde_json::Value> {
    Json(service.issuer.keys())
}

/// What kind of sample this server takes, and how closely it must match.
#[utoipa::path(get, path = "/v1/policy", responses((status = 200, description = "The policy")))]
async fn policy(State(service): State<Arc<Service>>) -> Result<Json<Policy>, Problem> {
    Ok(Json(service.settings.current()?.policy))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_lasts_two_minutes() {
        let hello = Hello {
            account: "account".to_owned(),
            token: None,
            scheme: None,
            model: None,
        };
        let issued = Instant::now();
        let pending = Pending {
            hello: Arc::new(hello),
            nonce: Fixed::random(),
            enrolment: None,
            issued,
        };
        assert!(pending.is_fresh(issued + Duration::from_secs(119)));
        assert!(!pending.is_fresh(issued + Duration::from_secs(120)));
    }
}
