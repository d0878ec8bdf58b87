//! Opening whether some shared residues are all zero.

use veilmatch_kernels::{Field, Secret};

use crate::{AdditiveShare, Error, Message, Wire};

impl Wire<'_> {
    /// Opens whether each list is all zero, and nothing else about it. One value would be an
    /// equation in somebody's secret, and so would the news that it is zero.
    ///
    /// What is opened is each list times a secret random matrix. That is uniform unless the list is
    /// all zero, so a list of n values passes wrongly with probability p⁻ⁿ.
    pub fn open_all_zero(
        &mut self,
        field: Field,
        lists: &[AdditiveShare],
    ) -> Result<Vec<bool>, Error> {
        let terms: Vec<&[u16]> = lists.iter().map(|list| &list[..]).collect();
        let mut own = AdditiveShare(Secret::concat(&terms));
        let len = own.len();
        self.rerandomise_sum(field, &mut own);
        self.send(self.me.next(), Message::from_bytes(own.view()))?;
        let previous = self.receive(self.me.previous(), len.div_ceil(2))?;
        let previous: &[u16] = previous.view();

        // An entry is the sum of the three pairs' pads, and a value the sum of three terms. Party i
        // has the terms xᵢ and xᵢ₋₁, and the pads rᵢ with the next party and rᵢ₋₁ with the previous.
        // Over the three parties, xᵢ·(rᵢ + rᵢ₋₁) + xᵢ₋₁·rᵢ has each of the nine products once.
        let entries = lists.iter().map(|list| list.len().pow(2)).sum();
        let with_next = self.pad_below(self.me.next(), field.prime(), entries);
        let with_previous = self.pad_below(self.me.previous(), field.prime(), entries);
        let mut pads = with_next.iter().zip(with_previous.iter());
        let mut products = AdditiveShare::zeroed(len);
        let mut spans = Vec::new();
        let mut start = 0;
        for list in lists {
            let span = start..start + list.len();
            for sum in &mut products[span.clone()] {
                for (column, (&with_next, &with_previous)) in span.clone().zip(&mut pads) {
                    *sum = field.add(
                        *sum,
                        field.mul(own[column], field.add(with_next, with_previous)),
                    );
                    *sum = field.add(*sum, field.mul(previous[column], with_next));
                }
            }
            start = span.end;
            spans.push(span);
        }

        let opened = self.open_sums(field, products)?;
        Ok(spans
            .into_iter()
            .map(|span| opened[span].iter().all(|&value| value == 0))
            .collect())
    }

    fn open_sums(&mut self, field: Field, mut share: AdditiveShare) -> Result<Vec<u16>, Error> {
        self.rerandomise_sum(field, &mut share);
        let [next, previous] = self.exchange(&Message::from_bytes(share.view()))?;
        // Three 16-bit terms fit 32 bits, whatever a peer has sent.
        let sum = |index: usize| {
            let terms = [share[index], next.view()[index], previous.view()[index]];
            field.reduce(terms.into_iter().map(u32::from).sum())
        };
        Ok((0..share.len()).map(sum).collect())
    }
}
