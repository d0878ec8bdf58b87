//! Who may call, how often, and under which terms, as the door file has it.

use veilmatch_node::Problem;
use veilmatch_node::encoding::Fixed;
use veilmatch_node::keys::PublicKey;

use crate::door::{Door, SensorEntry, Service, forbidden};
use crate::messages::{Edition, Retry};

const VERDICTS_PER_DAY: u32 = 2000;

impl Door {
    pub fn check_dealer(&self, caller: PublicKey) -> Result<(), Problem> {
        if caller != self.dealer.key {
            return Err(forbidden("the dealer"));
        }
        Ok(())
    }

    pub fn check_verifier(&self, caller: PublicKey) -> Result<(), Problem> {
        if caller != self.verifier.key {
            return Err(forbidden("the verifier"));
        }
        Ok(())
    }

    pub fn agent_with(&self, key: PublicKey) -> Result<&Service, Problem> {
        self.agents
            .iter()
            .find(|agent| agent.key == key)
            .ok_or_else(|| forbidden("an agent"))
    }

    pub fn check_terms(&self, theirs: Fixed<32>) -> Result<(), Problem> {
        if theirs != self.terms() {
            let detail = "the two door files differ in metric, centre, model, reveal, dealer or threshold tag";
            return Err(Problem::new(409, "other-terms", detail));
        }
        Ok(())
    }
}

impl SensorEntry {
    /// How many verdicts the verifier gives it in any 24 hours.
    pub fn budget(&self) -> u32 {
        self.verdicts_per_day.unwrap_or(VERDICTS_PER_DAY)
    }
}

impl Edition {
    /// Refuses work that was begun for other references.
    pub fn check(self, expected: Self) -> Result<(), Problem> {
        if self != expected {
            return Err(Problem::of(Retry::Changed, "the references have changed"));
        }
        Ok(())
    }
}
