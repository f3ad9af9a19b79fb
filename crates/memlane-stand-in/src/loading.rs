//! Putting the built library where the system's loader takes it for the driver.

use std::env;
use std::path::PathBuf;
use std::sync::OnceLock;

use memlane_sys::driver::Driver;

use crate::Controls;

/// A folder for `LD_LIBRARY_PATH` that holds the stand-in as `libcuda.so.1`, or `None` where cargo
/// has not built it beside the running program.
pub fn folder() -> Option<PathBuf> {
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    {
        const BUILT: &str = "libmemlane_stand_in.so";
        let built = env::current_exe().ok()?.with_file_name(BUILT);
        let folder = built.exists().then(|| built.with_file_name("stand-in"))?;
        std::fs::create_dir_all(&folder).expect("the target folder can be written");
        let link = folder.join("libcuda.so.1");
        if let Err(error) = std::os::unix::fs::symlink(format!("../{BUILT}"), &link) {
            assert!(link.exists(), "cannot make {}: {error}", link.display());
        }
        Some(folder)
    }
    #[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
    None
}

/// On a machine with no CUDA driver, starts the program again with the stand-in as its driver, and
/// its children's. `MEMLANE_TEST_STAND_IN=0` turns that off.
///
/// Call it first in `main`. The loader reads its path only as a program starts.
pub fn install() {
    const SWITCH: &str = "MEMLANE_TEST_STAND_IN";
    if env::var_os(SWITCH).is_some_and(|value| value == "0") || Driver::load().is_ok() {
        return;
    }
    #[cfg(unix)]
    if let Some(folder) = folder() {
        use std::os::unix::process::CommandExt;

        let before = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
        let path = std::iter::once(folder).chain(before.iter().flat_map(env::split_paths));
        let error = std::process::Command::new(env::current_exe().expect("it was found before"))
            .args(env::args_os().skip(1))
            .env("LD_LIBRARY_PATH", env::join_paths(path).expect("the target folder has no colon"))
            // Should the library not load, the next start must not try again.
            .env(SWITCH, "0")
            .exec();
        panic!("cannot start again with the stand-in driver: {error}");
    }
}

/// Whether the driver of this process is the stand-in.
pub fn is_installed() -> bool {
    find_controls().is_some()
}

pub(crate) fn controls() -> &'static Controls {
    find_controls().expect("the driver of this process is not the stand-in")
}

fn find_controls() -> Option<&'static Controls> {
    static CONTROLS: OnceLock<Option<&Controls>> = OnceLock::new();
    // SAFETY: the library is loaded already, and is never unloaded. If it has the symbol then it is
    // this crate, from the same build.
    *CONTROLS.get_or_init(|| unsafe {
        let library = libloading::Library::new(Driver::load().ok()?.path()).ok()?;
        Some(&**library.get::<*const Controls>(b"STAND_IN_CONTROLS").ok()?)
    })
}
