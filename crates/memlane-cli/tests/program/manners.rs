//! Choosing a device, and behaving in a shell.

use crate::program::{Folder, Outcome};
use crate::{Plain, named};

pub(crate) const PLAIN: Plain = named![
    info_lists_each_backend_or_says_why_it_is_absent,
    a_device_name_may_be_untidy_and_an_empty_one_is_unset,
    an_unknown_device_lists_the_known_ones,
    a_mistake_in_the_arguments_is_one_line,
    a_reader_that_has_gone_is_no_error,
    #[cfg(unix)]
    a_terminal_gets_a_progress_bar,
];

fn info_lists_each_backend_or_says_why_it_is_absent() {
    let text = Folder::new().memlane("info").text();
    for backend in ["cuda", "opencl", "cpu"] {
        assert!(text.lines().any(|line| line.starts_with(backend)), "{text}");
    }
    assert!(text.lines().any(|line| line.starts_with("cpu") && line.ends_with("(default)")));
    if let Err(reason) = memlane::BackendKind::Cuda.devices() {
        assert!(text.contains(&format!("absent: {reason}")), "{text}");
    }
}

fn a_device_name_may_be_untidy_and_an_empty_one_is_unset() {
    let folder = Folder::new();
    let report = folder.memlane("load -").env("MEMLANE_DEVICE", " CPU ").json();
    assert_eq!(report["device"], "cpu");
    for name in ["Cpu ", ""] {
        assert_eq!(folder.memlane("load - --device").arg(name).json()["device"], "cpu");
    }
    let first = memlane::Device::nth(0).unwrap().to_string();
    assert_eq!(folder.memlane("info").env("MEMLANE_DEVICE", "").json()["default"], first);
}

fn an_unknown_device_lists_the_known_ones() {
    let folder = Folder::new();
    folder.memlane("load --device abacus").fails_with(&["abacus", "cpu"]);
    folder.memlane("bench").env("MEMLANE_DEVICE", "abacus").fails_with(&["MEMLANE_DEVICE", "cpu"]);
}

fn a_mistake_in_the_arguments_is_one_line() {
    let folder = Folder::new();
    folder.memlane("lod").fails_with(&["lod", "load"]);
    folder.memlane("load --jsn").fails_with(&["--jsn", "--json"]);
    folder.memlane("load a b").fails_with(&["'b'"]);
    assert!(folder.memlane("load --help").text().contains("--limit <SIZE>"));
}

fn a_reader_that_has_gone_is_no_error() {
    let folder = Folder::new();
    for arguments in ["--help", "load -", "load - --json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = folder.memlane(arguments).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[cfg(unix)]
fn a_terminal_gets_a_progress_bar() {
    use std::fs::File;
    use std::io::Read;
    use std::os::fd::{FromRawFd, OwnedFd};
    use std::ptr;

    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: the call writes two descriptors, which are then ours alone; the rest may be null.
    let (mut screen, terminal) = unsafe {
        let opened = libc::openpty(
            &mut ours,
            &mut theirs,
            ptr::null_mut(),
            ptr::null_mut(),
            ptr::null_mut(),
        );
        assert_eq!(opened, 0, "no terminal: {}", std::io::Error::last_os_error());
        (File::from_raw_fd(ours), OwnedFd::from_raw_fd(theirs))
    };
    let folder = Folder::new();
    folder.write("data", vec![1; 1 << 20]);
    let mut command = folder.memlane("load data");
    // It is read meanwhile, since macOS discards what is unread when the other side is closed.
    let reader = std::thread::spawn(move || {
        let mut drawn = Vec::new();
        // On Linux the read ends in an error.
        let _ = screen.read_to_end(&mut drawn);
        drawn
    });
    assert_eq!(command.env("TERM", "xterm").stderr(terminal).json()["bytes"], 1 << 20);
    drop(command);

    let drawn = reader.join().unwrap();
    let drawn = String::from_utf8_lossy(&drawn);
    assert!(drawn.contains("loading [") && drawn.contains("1.00 MiB"), "{drawn:?}");
}
