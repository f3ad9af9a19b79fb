//! The program that `cargo measure` runs. It is an example and no binary, because
//! `cargo install --git` refuses to choose between two packages that have binaries.

fn main() -> std::process::ExitCode {
    memlane_bench::run()
}
