//! What needs Linux's special files or its limits. Elsewhere these tests show as ignored.

use std::fs::{self, File};
use std::process::Command;

use crate::program::{Folder, Outcome, assert_describes, failed_with, noise};
use crate::{Plain, named};

pub(crate) const PLAIN: Plain = named![
    a_file_that_misreports_its_size_is_loaded_whole,
    an_endless_input_stops_at_the_limit,
    a_full_disk_under_the_output_is_an_error,
    any_limit_on_the_address_space_gives_a_result_or_one_line,
];

fn a_file_that_misreports_its_size_is_loaded_whole() {
    // The first claims to be empty, and the second to be a page long.
    for path in ["/proc/version", "/sys/devices/system/cpu/online"] {
        let report = Folder::new().memlane("load").arg(path).json();
        assert_describes(&report, &fs::read(path).unwrap());
    }
}

fn an_endless_input_stops_at_the_limit() {
    Folder::new().memlane("load /dev/zero --limit 1MiB").fails_with(&["/dev/zero", "1 MiB"]);
}

fn a_full_disk_under_the_output_is_an_error() {
    let full = File::options().write(true).open("/dev/full").unwrap();
    Folder::new().memlane("load /dev/null").stdout(full).fails_with(&["cannot write", "space"]);
}

fn any_limit_on_the_address_space_gives_a_result_or_one_line() {
    let folder = Folder::new();
    folder.write("data", noise(9 << 20));
    let under = |mib: usize, arguments: &str| {
        let script = format!("ulimit -c 0; ulimit -v {}; exec \"$0\" {arguments}", mib << 10);
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(script).arg(folder.memlane("").get_program());
        shell.current_dir(&folder.0).output().unwrap()
    };
    // Below this the system cannot even start the program.
    let least = (4..200).find(|&mib| under(mib, "--version").status.success()).unwrap() + 1;
    for input in ["data", "- <data", "--limit 36MiB"] {
        let outputs =
            (least..least + 1000).step_by(2).map(|it| under(it, &format!("load -d cpu {input}")));
        let failures = outputs.take_while(|output| !output.status.success());
        let count = failures.map(|output| failed_with(output, &[])).count();
        assert!((1..500).contains(&count), "{count} limits were too low for {input}");
    }
}
