//! The manual, one topic a page.

// These are the pages under `docs/`, which is also what runs their Rust snippets as tests.

/// The package has the pages through a symbolic link, which a checkout on Windows may lack.
#[cfg(docsrs)]
macro_rules! folder {
    () => {
        "../docs/"
    };
}

#[cfg(not(docsrs))]
macro_rules! folder {
    () => {
        "../../../docs/"
    };
}

/// Markdown takes the first definition of a link, so these replace the pages' links to files.
macro_rules! links {
    () => {
        concat!(
            "[memlane-candle]: https://docs.rs/memlane-candle\n",
            "[memlane-cudarc]: https://docs.rs/memlane-cudarc\n",
            links! {
                "arrays" "backends" "backends#buffers-with-opencls-flags" "checkpoints"
                "checkpoints#what-is-refused" "files" "files#saving" "interop" "interop#cudarc"
                "interop#dlpack" "interop#other-contexts-and-machines" "interop#other-processes"
                "memory#configured-buffers" "memory#growable-buffers" "memory#managed-memory"
                "offload" "performance" "pools" "pools#limits" "streams" "streams#graphs"
            }
        )
    };
    ($($target:literal)*) => {
        concat!($("[", $target, "]: crate::manual::", $target, "\n",)*)
    };
}

macro_rules! pages {
    ($($page:ident)*) => {$(
        #[doc = links!()]
        #[doc = include_str!(concat!(folder!(), stringify!($page), ".md"))]
        pub mod $page {}
    )*};
}

pages! {
    architecture arrays backends checkpoints files interop memory migrating offload performance
    pools safety streams transfers
}

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
mod readme {}
