//! The dealer keeps nothing: it gives each half of what it makes straight to its party.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tokio::task::block_in_place;
use tokio::time::timeout;
use veilmatch_gate::{GalleryMask, Material};
use veilmatch_kernels::Prg;
use veilmatch_node::encoding::{Bytes, Fixed, Hidden};
use veilmatch_node::keys::PublicKey;
use veilmatch_node::{Error, Problem, Result};
use veilmatch_templates::embedding::Metric;

use crate::door::{Door, threshold_tag};
use crate::listener::{Listener, START_UP_CALL_TIME};
use crate::member::Member;
use crate::messages::{Delivery, Edition, MAX_DELIVERY, Materials, Order, SessionId};
use crate::readiness::Unready;

/// The most pieces in one order.
const MAX_ORDER: usize = 256;
/// How soon a verifier that could not be told is tried again.
const RETRY_TIME: Duration = Duration::from_secs(1);
/// How often one that was told is reminded, in case it has lost its data.
const REMINDER_TIME: Duration = Duration::from_secs(60);
const ANNOUNCEMENT: &str = "/v1/threshold";
const REMINDER: &str = "/v1/reminder";

pub(crate) struct Dealer {
    role: Arc<Member>,
    threshold: f64,
    tag: Fixed<32>,
}

impl Dealer {
    /// Tells the verifier of the threshold, which retires all material that was dealt for another.
    pub async fn start(role: &Arc<Member>) -> Result<Self> {
        let door = role.door()?;
        let threshold = role.needs("threshold", role.settings.threshold)?;
        door.metric()?
            .cutoff(door.threshold(threshold))
            .map_err(Error::input)?;
        let dealer = Self {
            role: role.clone(),
            threshold,
            tag: threshold_tag(&role.key, threshold),
        };

        let is_told = matches!(
            timeout(START_UP_CALL_TIME, announce(role, ANNOUNCEMENT, dealer.tag)).await,
            Ok(Ok(()))
        );
        if let Err(stale) = dealer.check_tag(&door) {
            if is_told {
                return Err(stale);
            }
            // Stopping now would leave the verifier opening at the old threshold.
            tracing::error!(threshold_tag = %dealer.tag, "for this threshold, every door file must have this tag");
        }
        tokio::spawn(keep_announcing(role.clone(), dealer.tag, is_told));
        Ok(dealer)
    }

    /// The parties tell old material from new by the door file's tag.
    fn check_tag(&self, door: &Door) -> Result<()> {
        if door.threshold_tag != self.tag {
            let tag = self.tag;
            return Err(Error::Input(format!(
                "for this threshold, every door file must have threshold_tag = \"{tag}\""
            )));
        }
        Ok(())
    }
}

impl Listener for Dealer {
    const NAME: &str = "dealer";

    fn is_given_to(door: &Door, key: PublicKey) -> bool {
        door.dealer.key == key
    }

    fn routes(self: &Arc<Self>) -> Router {
        self.role
            .route("/v1/order", self, order)
            .merge(self.role.route("/v1/threshold", self, threshold))
    }

    /// Agents come and go, and one that is away keeps no other from being dealt for.
    async fn check(&self, door: &Door) -> Result<(), Unready> {
        self.check_tag(door).map_err(Unready::Threshold.logged())?;
        let metric = door.metric().map_err(Unready::Door.logged())?;
        metric
            .cutoff(door.threshold(self.threshold))
            .map(drop)
            .map_err(Unready::Door.logged())
    }
}

async fn announce(role: &Member, path: &str, tag: Fixed<32>) -> Result<()> {
    role.call(&role.door()?.verifier, path, &tag).await
}

async fn keep_announcing(role: Arc<Member>, tag: Fixed<32>, mut is_told: bool) {
    let mut has_warned = false;
    let mut was_ever_told = is_told;
    loop {
        tokio::time::sleep(if is_told { REMINDER_TIME } else { RETRY_TIME }).await;
        let outcome = announce(
            &role,
            if was_ever_told {
                REMINDER
            } else {
                ANNOUNCEMENT
            },
            tag,
        )
        .await;
        match &outcome {
            Ok(()) if !is_told => tracing::info!("the verifier has been told of the threshold"),
            Err(cause) if !has_warned => {
                tracing::warn!(%cause, "cannot tell the verifier of the threshold")
            }
            _ => {}
        }
        is_told = outcome.is_ok();
        was_ever_told |= is_told;
        has_warned = !is_told;
    }
}

/// A verifier that starts asks, so that it opens for nobody before the next announcement.
async fn threshold(dealer: Arc<Dealer>, caller: PublicKey, (): ()) -> Result<Fixed<32>, Problem> {
    dealer
        .role
        .door()?
        .verifier
        .check_caller(caller, "the verifier")?;
    Ok(dealer.tag)
}

async fn order(dealer: Arc<Dealer>, caller: PublicKey, order: Order) -> Result<Materials, Problem> {
    let role = &dealer.role;
    let door = role.door()?;
    let sensor = door.sensor(caller)?.key;
    let agent = door.agent(&order.agent)?;
    dealer.check_tag(&door)?;
    let (edition, seed): (Edition, Hidden) = role.call(agent, "/v1/mask", &door.terms()).await?;
    edition.check(order.edition)?;
    let plan = door.plan(edition.references)?;
    let mask = GalleryMask::new(seed[..].try_into().map_err(Problem::malformed)?);
    let maker =
        veilmatch_gate::Dealer::new(plan, door.metric()?, door.threshold(dealer.threshold), mask)
            .map_err(|error| Error::Input(error.to_string()))?;
    let deal = |_| {
        let id = SessionId::random();
        maker
            .deal(&mut Prg::from_os())
            .map(|material| (id, Bytes(material.into_bytes())))
            .into()
    };
    let count = order.count.min(most_pieces(Material::size(&plan))?);
    let (for_sensor, materials) = block_in_place(|| (0..count).map(deal).unzip());
    role.call::<()>(
        agent,
        "/v1/delivery",
        &Delivery {
            sensor,
            edition,
            materials,
        },
    )
    .await?;
    Ok(for_sensor)
}

/// How many pieces of this size one delivery carries.
fn most_pieces(bytes: usize) -> Result<usize, Problem> {
    if bytes > MAX_DELIVERY {
        let detail = "the agent has too many references for one query's material to be sent";
        return Err(Problem::new(413, "too-large", detail));
    }
    Ok(MAX_ORDER.min(MAX_DELIVERY / bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_is_cut_to_what_one_delivery_carries() {
        assert_eq!(most_pieces(1), Ok(MAX_ORDER));
        assert_eq!(most_pieces(MAX_DELIVERY), Ok(1));
        assert!(most_pieces(MAX_DELIVERY + 1).unwrap_err().is("too-large"));
    }
}
