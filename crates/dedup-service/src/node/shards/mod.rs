//! One node's shards. Shard 0 coordinates the others, which only scan, over a link to each.

pub mod coordinator;
pub mod link;
pub mod worker;
