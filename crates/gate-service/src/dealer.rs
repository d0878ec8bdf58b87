//! The dealer keeps nothing: it gives each half of what it makes straight to its party.

use std::sync::Arc;

use axum::Router;
use tokio::task::block_in_place;
use veilmatch_gate::{Dealer, GalleryMask, Material};
use veilmatch_kernels::Prg;
use veilmatch_node::encoding::{Bytes, Hidden};
use veilmatch_node::keys::PublicKey;
use veilmatch_node::{Error, Problem, Result};

use crate::door::{Door, threshold_tag};
use crate::messages::{Delivery, Edition, MAX_DELIVERY, Materials, Order, SessionId};
use crate::role::Role;

/// The most pieces in one order.
const MAX_ORDER: usize = 256;

pub(crate) fn routes(role: &Arc<Role>) -> Result<Router> {
    threshold(role, &*role.door()?)?;
    Ok(role.route("/v1/order", role, order))
}

/// Material dealt for an old threshold would go on being used, unless the door file changes too.
fn threshold(role: &Role, door: &Door) -> Result<f64> {
    let threshold = role.needs("threshold", role.settings.threshold)?;
    match threshold_tag(&role.key, threshold) {
        tag if tag == door.threshold_tag => Ok(threshold),
        tag => Err(Error::Input(format!(
            "for this threshold, every door file must have threshold_tag = \"{tag}\""
        ))),
    }
}

async fn order(role: Arc<Role>, caller: PublicKey, order: Order) -> Result<Materials, Problem> {
    let door = role.door()?;
    let (sensor, agent, metric) = (door.sensor(Some(caller))?.key, door.agent(&order.agent)?, door.metric()?);
    let (edition, seed): (Edition, Hidden) = role.call(agent, "/v1/mask", &door.terms()).await?;
    edition.check(order.edition)?;
    let (plan, mask) =
        (door.plan(edition.references)?, GalleryMask::new(seed[..].try_into().map_err(Problem::malformed)?));
    let dealer = Dealer::new(plan, metric, threshold(&role, &door)?, mask)
        .map_err(|error| Error::Input(error.to_string()))?;
    let count = order.count.min(MAX_ORDER).min(MAX_DELIVERY / Material::size(&plan));
    if count == 0 {
        return Err(Problem::new(
            413,
            "too-large",
            "the agent has too many references for one query's material to be sent",
        ));
    }
    let deal = |_| {
        let id = SessionId::random();
        dealer.deal(&mut Prg::from_os()).map(|material| (id, Bytes(material.into_bytes()))).into()
    };
    let (for_sensor, materials) = block_in_place(|| (0..count).map(deal).unzip());
    role.call::<()>(agent, "/v1/delivery", &Delivery { sensor, edition, materials }).await?;
    Ok(for_sensor)
}
