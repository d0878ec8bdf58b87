//! What a dedup node hears from its peers.

use std::collections::VecDeque;
use std::io::Cursor;
use std::sync::Mutex;

use veilmatch_dedup::{
    Action, Batch, Error, Gallery, Link, MemoryLink, Message, Parameters, Party, PartyId,
    PeerFault, PersonShare, Request, Reveal, Stream, Workers, on_each_party,
};
use veilmatch_kernels::Prg;
use veilmatch_node::channel::Channel;
use veilmatch_templates::iris::{Rules, Synthesizer};

use crate::Target;
use crate::edits::Edits;

pub fn frames() -> Target {
    let runtime = veilmatch_node::process::client_runtime().unwrap();
    Box::new(move |input| {
        runtime.block_on(async {
            let (closed, ended) = tokio::sync::oneshot::channel();
            let connection = tokio::io::join(Cursor::new(input.to_vec()), tokio::io::sink());
            let length = input.len();
            let _channel = Channel::open(
                connection,
                veilmatch_node::progress::Progress::new(String::new()),
                move |_, message| assert!(4 * message.len() < length),
                |reason| drop(closed.send(reason)),
            );
            ended.await.unwrap();
        })
    })
}

/// Keeps what a real link delivers or, without one, plays that back.
struct Tape<'a> {
    live: Option<&'a MemoryLink>,
    messages: Mutex<VecDeque<Message>>,
}

impl Link for Tape<'_> {
    fn send(&self, to: PartyId, stream: Stream, message: Message) -> Result<(), Error> {
        self.live
            .map_or(Ok(()), |link| link.send(to, stream, message))
    }

    fn receive(&self, from: PartyId, stream: Stream) -> Result<Message, Error> {
        let mut messages = self.messages.lock().unwrap();
        match self.live {
            Some(link) => link
                .receive(from, stream)
                .inspect(|message| messages.push_back(message.clone())),
            None => messages
                .pop_front()
                .ok_or(Error::Peer(from, PeerFault::Malformed)),
        }
    }

    fn close(&self, _: Error) {}
}

/// One party decides a batch with a duplicate in it, while what it hears is edited.
pub fn peers() -> Target {
    let layout = "2x32x2".parse().unwrap();
    let parameters = Parameters::new(layout, Rules::default(), Reveal::Ids).unwrap();
    let people = Synthesizer::new(layout, 1);
    let people = [people.person(1), people.person(2), people.again(1, 3)];
    let decide = move |me: PartyId, link: &dyn Link| {
        let mut batch = Batch::default();
        let mut rng = Prg::from_key(&[0; 16]);
        for person in &people {
            let share =
                PersonShare::split(&parameters, person, &mut rng).unwrap()[me.index()].clone();
            batch
                .push(Request {
                    action: Action::Enrol,
                    id: person.id.clone(),
                    share,
                })
                .unwrap();
        }
        let party = Gallery::new(
            me,
            parameters,
            Workers {
                threads: 1,
                chunks_in_flight: 1,
                ..Workers::default()
            },
        );
        Party::new(&party, link, &()).decide(&batch, &mut Prg::from_key(&[me.point() as u8; 16]))
    };
    let links = MemoryLink::triple();
    let tapes = on_each_party(links.each_ref(), |me, link| {
        let tape = Tape {
            live: Some(link),
            messages: Mutex::default(),
        };
        decide(me, &tape).map(|_| tape.messages.into_inner().unwrap())
    });
    let tapes = tapes.unwrap();
    Box::new(move |input| {
        let me = PartyId::ALL[input.len() % 3];
        let edited = tapes[me.index()]
            .iter()
            .enumerate()
            .map(|(number, message)| {
                Message::from_bytes(&Edits(input).apply(number, message.view()))
            });
        let outcome = decide(
            me,
            &Tape {
                live: None,
                messages: Mutex::new(edited.collect()),
            },
        );
        assert!(outcome.is_ok() || input.len() >= 6);
    })
}
