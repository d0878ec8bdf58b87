//! The dealer keeps nothing: it gives each half of what it makes straight to its party.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;
use tokio::time::timeout;
use veilmatch_gate::{GalleryMask, Material};
use veilmatch_kernels::Prg;
use veilmatch_node::encoding::{Bytes, Fixed, Hidden, digest};
use veilmatch_node::keys::{PublicKey, SecretKey};
use veilmatch_node::{Error, Problem, Result};
use veilmatch_templates::embedding::{Metric, MetricKind};

use super::listener::{Intake, Listener, START_UP_CALL_TIME};
use super::readiness::Unready;
use crate::door::Door;
use crate::member::Member;
use crate::messages::{Edition, Materials, Order, SessionId};

/// The most material that one message carries, in bytes.
pub(super) const MAX_DELIVERY: usize = 900 << 20;
/// The most pieces in one order.
const MAX_ORDER: usize = 256;
/// How soon a verifier that could not be told is tried again.
const RETRY_TIME: Duration = Duration::from_secs(1);
/// How often one that was told is reminded, in case it has lost its data.
const REMINDER_TIME: Duration = Duration::from_secs(60);
const ANNOUNCEMENT: &str = "/v1/threshold";
const REMINDER: &str = "/v1/reminder";

/// The dealer gives an agent its halves.
#[derive(Serialize, Deserialize)]
pub(crate) struct Delivery {
    pub sensor: PublicKey,
    pub edition: Edition,
    pub materials: Materials,
}

/// Stands for a threshold in the door file, and shows nothing of it.
pub(super) fn threshold_tag(dealer: &SecretKey, threshold: f64) -> Fixed<32> {
    let secret = dealer.derive("veilmatch gate threshold key 1");
    digest(
        "veilmatch gate threshold 1",
        &[&*secret, &threshold.to_le_bytes()],
    )
}

pub(crate) struct Dealer {
    member: Arc<Member>,
    threshold: f64,
    tag: Fixed<32>,
}

impl Dealer {
    /// Tells the verifier of the threshold, which retires all material that was dealt for another.
    pub async fn start(member: &Arc<Member>) -> Result<Self> {
        let door = member.door()?;
        let threshold = member.needs("threshold", member.settings.threshold)?;
        let dealer = Self {
            member: member.clone(),
            threshold,
            tag: threshold_tag(&member.key, threshold),
        };
        dealer.check_threshold(&door)?;

        let announcing = announce(member, ANNOUNCEMENT, dealer.tag);
        let is_told = matches!(timeout(START_UP_CALL_TIME, announcing).await, Ok(Ok(())));
        if let Err(stale) = dealer.check_tag(&door) {
            if is_told {
                return Err(stale);
            }
            // Stopping now would leave the verifier opening at the old threshold.
            tracing::error!(threshold_tag = %dealer.tag, "for this threshold, every door file must have this tag");
        }
        tokio::spawn(keep_announcing(member.clone(), dealer.tag, is_told));
        Ok(dealer)
    }

    /// The threshold as the metric takes it. A door that was set up with a fraction of a Hamming count
    /// keeps rounding it down.
    fn threshold_under(&self, door: &Door) -> f64 {
        if door.metric.kind == MetricKind::Hamming {
            self.threshold.floor()
        } else {
            self.threshold
        }
    }

    fn check_threshold(&self, door: &Door) -> Result<()> {
        let threshold = self.threshold_under(door);
        door.metric()?.cutoff(threshold).map_err(Error::input)?;
        Ok(())
    }

    /// The parties tell old material from new by the door file's tag.
    fn check_tag(&self, door: &Door) -> Result<()> {
        if door.threshold_tag != self.tag {
            let tag = self.tag;
            return Err(Error::input(format!(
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

    fn routes(self: &Arc<Self>, intake: &Arc<Intake>) -> Router {
        intake
            .route("/v1/order", self, order)
            .merge(intake.route("/v1/threshold", self, threshold))
    }

    /// Agents come and go, and one that is away keeps no other from being dealt for.
    async fn check(&self, door: &Door) -> Result<(), Unready> {
        self.check_tag(door).map_err(Unready::Threshold.logged())?;
        self.check_threshold(door).map_err(Unready::Door.logged())
    }
}

async fn announce(member: &Member, path: &str, tag: Fixed<32>) -> Result<()> {
    member.call(&member.door()?.verifier, path, &tag).await
}

async fn keep_announcing(member: Arc<Member>, tag: Fixed<32>, mut is_told: bool) {
    let mut has_warned = false;
    let mut was_ever_told = is_told;
    loop {
        tokio::time::sleep(if is_told { REMINDER_TIME } else { RETRY_TIME }).await;
        let path = if was_ever_told {
            REMINDER
        } else {
            ANNOUNCEMENT
        };
        let outcome = announce(&member, path, tag).await;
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
    dealer.member.door()?.check_verifier(caller)?;
    Ok(dealer.tag)
}

async fn order(dealer: Arc<Dealer>, caller: PublicKey, order: Order) -> Result<Materials, Problem> {
    let member = &dealer.member;
    let door = member.door()?;
    let sensor = door.sensor(caller)?.key;
    let agent = door.agent(&order.agent)?;
    dealer.check_tag(&door)?;
    let (edition, seed): (Edition, Hidden) = member.call(agent, "/v1/mask", &door.terms()).await?;
    edition.check(order.edition)?;
    let plan = door.plan(edition.references)?;
    let mask = GalleryMask::new(seed[..].try_into().map_err(Problem::malformed)?);
    let threshold = dealer.threshold_under(&door);
    let maker =
        veilmatch_gate::Dealer::new(plan, door.metric()?, threshold, mask).map_err(Error::input)?;

    let count = order.count.min(most_pieces(Material::size(&plan))?);
    let mut for_sensor = Materials::new();
    let mut for_agent = Materials::new();
    block_in_place(|| {
        for _ in 0..count {
            let id = SessionId::random();
            let [sensors_half, agents_half] = maker.deal(&mut Prg::from_os());
            for_sensor.push((id, Bytes(sensors_half.into_bytes())));
            for_agent.push((id, Bytes(agents_half.into_bytes())));
        }
    });
    let delivery = Delivery {
        sensor,
        edition,
        materials: for_agent,
    };
    member.call::<()>(agent, "/v1/delivery", &delivery).await?;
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
