//! Reads a kernel's parameter sizes from PTX, for drivers that cannot tell them.
//!
//! The driver has already accepted the text. Whatever is not understood gives no answer, never a guess.

#![forbid(unsafe_code)]

pub(super) fn parameter_sizes(ptx: &str, kernel: &str) -> Option<Vec<usize>> {
    let code = without_comments(ptx);
    let rest = code.split(".entry").skip(1).find_map(|entry| {
        let rest = entry.trim_start().strip_prefix(kernel)?;
        (!rest.starts_with(|c: char| c.is_alphanumeric() || c == '_' || c == '$')).then_some(rest)
    })?;
    // A kernel with no parameters may leave the list out.
    let Some(rest) = rest.trim_start().strip_prefix('(') else {
        return Some(Vec::new());
    };
    let list = rest.split_once(')')?.0.trim();
    list.split_terminator(',').map(size_of_parameter).collect()
}

/// Takes a declaration such as `.param .align 8 .b8 name[24]`.
fn size_of_parameter(declaration: &str) -> Option<usize> {
    let (head, count) = match declaration.split_once('[') {
        Some((head, tail)) => (head, tail.trim().strip_suffix(']')?.trim().parse().ok()?),
        None => (declaration, 1),
    };
    let mut directives = head.split('.').skip(1).filter_map(|part| part.split_whitespace().next());
    let bits = directives
        .find_map(|word| word.strip_prefix(['b', 'u', 's', 'f'])?.parse::<usize>().ok())?;
    (bits / 8).checked_mul(count)
}

/// Also drops strings, since a file's name may hold what looks like a comment.
fn without_comments(mut text: &str) -> String {
    let mut code = String::with_capacity(text.len());
    while let Some(at) = text.find(['/', '"']) {
        code.push_str(&text[..at]);
        code.push(' ');
        let (opening, closing) = match text.as_bytes()[at..] {
            [b'/', b'/', ..] => (2, "\n"),
            [b'/', b'*', ..] => (2, "*/"),
            [b'"', ..] => (1, "\""),
            _ => (1, ""),
        };
        text = text[at + opening..].split_once(closing).map_or("", |(_, rest)| rest);
    }
    code + text
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = r#"
        .file 1 "src/*/a.cu"
        // .entry add(.param .u8 wrong)
        .visible .entry add_all() { ret; }
        .entry bare { ret; }
        .entry textured(.param .texref t) { ret; }
        .visible .entry add(
            .param .u64 .ptr .global .align 4 f32, /* one, two) */
            .param.f32 scale,
            .param .align 8 .b8 pair[24]
        ) { ret; }"#;

    #[test]
    fn sizes_come_from_the_kernel_of_exactly_that_name() {
        assert_eq!(parameter_sizes(PTX, "add"), Some(vec![8, 4, 24]));
        assert_eq!(parameter_sizes(PTX, "add_all"), Some(vec![]));
        assert_eq!(parameter_sizes(PTX, "bare"), Some(vec![]));
    }

    #[test]
    fn an_unknown_kernel_or_type_gives_no_answer() {
        assert_eq!(parameter_sizes(PTX, "ad"), None);
        assert_eq!(parameter_sizes(PTX, "textured"), None);
    }
}
