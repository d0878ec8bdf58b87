//! The connections that a server holds, and which of them gives way when room runs short.
//!
//! Only a stranger who keeps the server waiting is ever dropped. Behind a proxy all callers have one
//! address, so they are also told apart by how far they have come: a crowd at one stage does not
//! push out a caller who is at another.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;

/// Nobody is idle before keeping the server waiting for this long.
const GRACE: Duration = Duration::from_millis(250);
/// A body that arrives at this many bytes a second keeps nobody waiting.
const FAIR_RATE: f64 = 16_384.0;
/// How long a dropped connection gets to close, before another is dropped.
pub(crate) const CLOSING_TIME: Duration = Duration::from_millis(20);

/// How far a connection has come. At every stage but the last, the next move is the caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    Silent,
    Handshake,
    BetweenRequests,
    /// Between two requests that belong together, such as a login's challenge and its response.
    MidExchange,
    SendingBody,
    BeingServed,
}

struct Stranger {
    network: IpAddr,
    stage: Stage,
    stage_began: Instant,
    /// When it connected, moved on by the time that it was served and by what its bodies earned.
    /// Small requests earn next to nothing, so they do not make an old connection young.
    waiting_since: Instant,
    body_bytes: usize,
    dismiss: oneshot::Sender<()>,
}

impl Stranger {
    fn has_had_its_grace(&self) -> bool {
        self.waiting_since.elapsed() >= GRACE
    }

    fn excuse(&mut self, time: Duration) {
        self.waiting_since = Instant::now().min(self.waiting_since + time);
    }
}

type Strangers = HashMap<u64, Stranger>;

/// A bounded number of connections.
pub(crate) struct Room {
    capacity: u32,
    free: Arc<Semaphore>,
    next_id: AtomicU64,
    strangers: Mutex<Strangers>,
}

/// One connection's handle on the room.
#[derive(Clone)]
pub(crate) struct Seat {
    room: Arc<Room>,
    id: u64,
}

/// Frees a seat however its connection ends.
struct Occupation {
    seat: Seat,
    _permit: OwnedSemaphorePermit,
}

impl Drop for Occupation {
    fn drop(&mut self) {
        self.seat.room.strangers().remove(&self.seat.id);
    }
}

/// One IPv6 host commonly has a whole /64.
fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

/// Those who have the most others waiting at their address and at their stage, longest waiting first.
fn most_crowded(strangers: &Strangers, count: usize) -> Vec<u64> {
    let mut waiting: Vec<_> = strangers
        .iter()
        .filter(|(_, stranger)| stranger.stage != Stage::BeingServed)
        .collect();
    let mut at_network = HashMap::<IpAddr, usize>::new();
    let mut at_stage = HashMap::<Stage, usize>::new();
    for (_, stranger) in &waiting {
        *at_network.entry(stranger.network).or_default() += 1;
        *at_stage.entry(stranger.stage).or_default() += 1;
    }
    waiting.sort_by_cached_key(|(_, stranger)| {
        let crowd = at_network[&stranger.network] + at_stage[&stranger.stage];
        (Reverse(crowd), stranger.waiting_since)
    });
    // A crowd that is too new is waited out, or else its flood would fall on everyone else. A few
    // busy connections at the front must not shield the idle ones behind them, though.
    waiting.truncate(waiting.len().div_ceil(2));
    let idle = waiting
        .into_iter()
        .filter(|(_, stranger)| stranger.has_had_its_grace());
    idle.take(count).map(|(&id, _)| id).collect()
}

fn largest_stalled_body(strangers: &Strangers) -> Option<u64> {
    let stalled = strangers.iter().filter(|(_, stranger)| {
        stranger.stage == Stage::SendingBody
            && stranger.body_bytes > 0
            && stranger.has_had_its_grace()
    });
    stalled
        .max_by_key(|(_, stranger)| stranger.body_bytes)
        .map(|(&id, _)| id)
}

fn dismiss(strangers: &mut Strangers, id: u64) {
    if let Some(stranger) = strangers.remove(&id) {
        stranger.dismiss.send(()).ok();
    }
}

impl Room {
    pub fn new(capacity: u32) -> Arc<Self> {
        Arc::new(Self {
            capacity,
            free: Arc::new(Semaphore::new(capacity as usize)),
            next_id: AtomicU64::new(0),
            strangers: Mutex::default(),
        })
    }

    fn strangers(&self) -> MutexGuard<'_, Strangers> {
        self.strangers
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for a seat, making one if it can, and spawns the work that serves a connection there.
    pub async fn admit<F>(self: &Arc<Self>, address: IpAddr, serve: impl FnOnce(Seat) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let permit = self.free_seat().await;
        let seat = Seat {
            room: self.clone(),
            id: self.next_id.fetch_add(1, Ordering::Relaxed),
        };
        let (dismiss, dismissed) = oneshot::channel();
        let stranger = Stranger {
            network: network_of(address),
            stage: Stage::Silent,
            stage_began: Instant::now(),
            waiting_since: Instant::now(),
            body_bytes: 0,
            dismiss,
        };
        self.strangers().insert(seat.id, stranger);
        let serving = serve(seat.clone());
        tokio::spawn(async move {
            let _occupation = Occupation {
                seat,
                _permit: permit,
            };
            tokio::select! {
                Ok(()) = dismissed => {}
                () = serving => {}
            }
        });
    }

    async fn free_seat(&self) -> OwnedSemaphorePermit {
        loop {
            if self.free.available_permits() == 0 {
                self.drop_idle();
            }
            if let Ok(Ok(permit)) = timeout(CLOSING_TIME, self.free.clone().acquire_owned()).await {
                return permit;
            }
        }
    }

    /// Drops idle connections: several, since choosing takes a look at all of them.
    pub fn drop_idle(&self) {
        let mut strangers = self.strangers();
        for id in most_crowded(&strangers, self.capacity.div_ceil(64) as usize) {
            dismiss(&mut strangers, id);
        }
    }

    /// Completes once every connection has ended.
    pub async fn emptied(&self) {
        self.free.acquire_many(self.capacity).await.ok();
    }
}

impl Seat {
    /// Marks the caller as a member, who is never dropped or turned away.
    pub fn reserve(&self) {
        self.room.strangers().remove(&self.id);
    }

    pub fn reach(&self, stage: Stage) {
        let mut strangers = self.room.strangers();
        let Some(stranger) = strangers.get_mut(&self.id) else {
            return;
        };
        if stranger.stage == Stage::BeingServed {
            stranger.excuse(stranger.stage_began.elapsed());
        }
        stranger.stage = stage;
        stranger.stage_began = Instant::now();
        stranger.body_bytes = 0;
    }

    /// Whether a request may begin. Those being served cannot be dropped, so strangers get only
    /// half of the room for that, and a member can always get in.
    pub fn may_be_served(&self) -> bool {
        let strangers = self.room.strangers();
        let served = strangers
            .values()
            .filter(|stranger| stranger.stage == Stage::BeingServed);
        !strangers.contains_key(&self.id)
            || served.count() < self.room.capacity.div_ceil(2) as usize
    }

    /// Notes that more of a body has come.
    pub fn received(&self, bytes: usize) {
        if let Some(stranger) = self.room.strangers().get_mut(&self.id) {
            stranger.body_bytes += bytes;
            stranger.excuse(Duration::from_secs_f64(bytes as f64 / FAIR_RATE));
        }
    }

    /// Drops the stranger whose stalled body takes the most memory, and says whether there was one.
    pub fn drop_stalled_body(&self) -> bool {
        let mut strangers = self.room.strangers();
        let Some(id) = largest_stalled_body(&strangers) else {
            return false;
        };
        dismiss(&mut strangers, id);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::Stage::*;
    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    /// A room whose callers came in this order, long ago.
    async fn room_of(callers: &[(&str, Stage)]) -> (Arc<Room>, Vec<Seat>) {
        let room = Room::new(callers.len() as u32);
        let mut seats = Vec::new();
        for &(address, stage) in callers {
            room.admit(address.parse().unwrap(), |seat| {
                seat.reach(stage);
                seats.push(seat);
                std::future::pending()
            })
            .await;
        }
        for (&id, stranger) in room.strangers().iter_mut() {
            stranger.waiting_since -= LONG - Duration::from_millis(id);
        }
        (room, seats)
    }

    fn next_to_go(room: &Room) -> Option<u64> {
        most_crowded(&room.strangers(), 1).pop()
    }

    async fn first_to_go(callers: &[(&str, Stage)]) -> Option<u64> {
        next_to_go(&room_of(callers).await.0)
    }

    #[tokio::test]
    async fn the_address_that_holds_most_loses_its_oldest() {
        for crowd in [
            ["192.0.2.2", "::ffff:192.0.2.2"],
            ["2001:db8::1", "2001:db8::2:1"],
        ] {
            let callers = [
                ("192.0.2.1", Silent),
                (crowd[0], Silent),
                (crowd[1], Silent),
            ];
            assert_eq!(first_to_go(&callers).await, Some(1));
        }
    }

    #[tokio::test]
    async fn a_crowd_at_one_stage_spares_a_caller_at_another() {
        let proxy = "127.0.0.1";
        assert_eq!(
            first_to_go(&[(proxy, MidExchange), (proxy, Silent), (proxy, Silent)]).await,
            Some(1)
        );
        assert_eq!(
            first_to_go(&[(proxy, Silent), (proxy, MidExchange), (proxy, MidExchange)]).await,
            Some(1)
        );
    }

    #[tokio::test]
    async fn members_newcomers_and_those_being_served_stay() {
        let (room, seats) = room_of(&[
            ("::1", BetweenRequests),
            ("::1", BeingServed),
            ("::1", Silent),
        ])
        .await;
        seats[0].reserve();
        assert_eq!(next_to_go(&room), Some(2));
        room.strangers().get_mut(&2).unwrap().waiting_since = Instant::now() + LONG;
        assert_eq!(next_to_go(&room), None);
    }

    #[tokio::test]
    async fn a_body_that_flows_outlasts_one_that_trickles() {
        let (room, seats) = room_of(&[("::1", SendingBody); 2]).await;
        seats[0].received(100_000);
        seats[1].received(10);
        assert_eq!(next_to_go(&room), Some(1));
    }

    #[tokio::test]
    async fn a_flowing_body_at_the_front_shields_nobody() {
        let [first, second] = ["192.0.2.1", "192.0.2.2"];
        let callers = [
            (first, SendingBody),
            (first, MidExchange),
            (first, Silent),
            (second, SendingBody),
        ];
        let (room, _seats) = room_of(&callers).await;
        room.strangers().get_mut(&0).unwrap().waiting_since = Instant::now() + LONG;
        assert_eq!(next_to_go(&room), Some(1));
    }

    #[tokio::test]
    async fn time_spent_being_served_is_not_idleness() {
        let (room, seats) = room_of(&[("::1", BeingServed), ("::1", BetweenRequests)]).await;
        room.strangers().get_mut(&0).unwrap().stage_began -= LONG / 2;
        seats[0].reach(BetweenRequests);
        assert_eq!(next_to_go(&room), Some(1));
    }

    #[tokio::test]
    async fn strangers_are_served_in_only_half_of_the_room() {
        let (_, seats) = room_of(&[("::1", BetweenRequests); 4]).await;
        seats[0].reach(BeingServed);
        assert!(seats[1].may_be_served());
        seats[1].reach(BeingServed);
        assert!(!seats[2].may_be_served());
        seats[3].reserve();
        assert!(seats[3].may_be_served());
    }
}
