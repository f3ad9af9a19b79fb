//! Examples in the documentation that must not compile.
//!
//! A `compile_fail` test passes on any error at all, a typo or a renamed item included. So each
//! example also has a twin that must compile, and that differs from it in the one offending line.

/// Makes the documentation for an example from its lines. `=>` marks the one that is refused, after
/// the code of its error if it has one. The twin leaves that line out, or has the one after
/// `=> but not` in its place. Readers see only the example itself.
macro_rules! refused {
    ($($before:literal)* => $($code:ident)? $wrong:literal $(=> but not $right:literal)?; $($after:literal)*) => {
        concat!(
            "```compile_fail", $(",", stringify!($code),)? "\n",
            $($before, "\n",)* $wrong, "\n", $($after, "\n",)* "```\n",
            only_in_doctests!("```no_run\n", $($before, "\n",)* $($right, "\n",)? $($after, "\n",)* "```\n"),
        )
    };
}

#[cfg(doctest)]
macro_rules! only_in_doctests {
    ($($text:literal),*) => { concat!($($text),*) };
}

#[cfg(not(doctest))]
macro_rules! only_in_doctests {
    ($($text:literal),*) => {
        ""
    };
}
