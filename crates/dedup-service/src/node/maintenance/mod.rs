//! Looking after a node's data: backups, restores, refreshes and repairs.

pub mod backup;
pub mod carried_log;
pub mod commands;
pub mod refresh;
pub mod repair;
pub mod restore;
pub mod resume;
