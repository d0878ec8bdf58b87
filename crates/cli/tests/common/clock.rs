//! Running a process by a wrong clock.

use std::path::PathBuf;
use std::process::Command;

use super::Sandbox;

const SOURCE: &str = r#"
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

extern "C" int clock_gettime(clockid_t clock, timespec *time) noexcept {
    long result = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME && access("ahead", F_OK) == 0) time->tv_sec += SECONDS;
    return static_cast<int>(result);
}
"#;

/// Makes `clock.so`, which puts the time so many seconds ahead for as long as there is a file called `ahead`.
pub fn build(sandbox: &Sandbox, seconds: i64) -> PathBuf {
    sandbox.write("clock.cpp", SOURCE);
    let built = Command::new("c++")
        .args([
            "-std=c++23",
            "-shared",
            "-fPIC",
            "clock.cpp",
            "-o",
            "clock.so",
        ])
        .arg(format!("-DSECONDS={seconds}"))
        .current_dir(sandbox.path(""))
        .status();
    assert!(built.expect("these tests need a C++ compiler").success());
    sandbox.path("clock.so")
}
