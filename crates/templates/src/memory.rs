//! Refusing work that will not fit in memory, before it starts.

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::InputError;

/// Asking the system takes longer than work of this size does.
const ALWAYS_FITS: u64 = 4 << 20;

/// Refuses `what`, such as "reading faces.npy", unless this process can take `bytes` more of memory.
pub fn check_memory(bytes: u64, what: &str) -> Result<(), InputError> {
    if bytes <= ALWAYS_FITS {
        return Ok(());
    }
    match allowances().into_iter().min() {
        Some((room, limit)) if bytes > room => Err(InputError {
            place: what.to_owned(),
            cause: format!(
                "this needs {} of memory, and {limit} leaves {}; split the input, or allow more memory",
                size(bytes),
                size(room)
            ),
        }),
        _ => Ok(()),
    }
}

/// How many more bytes each limit allows, with the limit's name.
fn allowances() -> Vec<(u64, &'static str)> {
    let mut allowances = Vec::new();
    let Ok(mut system) = System::new() else {
        return allowances;
    };
    system.refresh_memory_specifics(MemoryRefreshKind::everything());
    if system.total_memory() > 0 {
        allowances.push((
            system.available_memory() + system.free_swap(),
            "this machine",
        ));
    }

    let Ok(id) = sysinfo::get_current_pid() else {
        return allowances;
    };
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, memory);
    let Some(process) = system.process(id) else {
        return allowances;
    };
    if let Some(group) = process.cgroup_limits() {
        // The group's own figure for free memory counts cached files as used, though they give way.
        allowances.push((
            group.total_memory.saturating_sub(group.rss),
            "the control group's limit",
        ));
    }
    // The allocator maps memory ahead of its use, so what is mapped already is not all spent.
    for (limit, name) in process_limits() {
        allowances.push((limit.saturating_sub(process.memory()), name));
    }
    allowances
}

#[cfg(unix)]
fn process_limits() -> Vec<(u64, &'static str)> {
    use rustix::process::{Resource, getrlimit};

    let resources = [
        (Resource::As, "the limit on address space"),
        (Resource::Data, "the limit on data"),
    ];
    let limit = |(resource, name)| Some((getrlimit(resource).current?, name));
    resources.into_iter().filter_map(limit).collect()
}

#[cfg(not(unix))]
fn process_limits() -> Vec<(u64, &'static str)> {
    Vec::new()
}

fn size(bytes: u64) -> String {
    match bytes.div_ceil(1 << 20) {
        mebibytes @ ..1024 => format!("{mebibytes} MiB"),
        mebibytes => format!("{:.1} GiB", mebibytes as f64 / 1024.0),
    }
}
