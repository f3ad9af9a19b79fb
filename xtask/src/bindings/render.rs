//! Reshapes bindgen's output for a library that loads at run time.
//!
//! Functions become entries of the `functions!` macro, since bindgen's own loader panics on a
//! missing symbol. Types and constants stay as bindgen wrote them.

use std::collections::HashMap;
use std::fmt::Write;

use anyhow::{Context, Result};
use syn::{File, ForeignItem, Item, ItemImpl, Signature, Type, parse_quote};

/// The text of one generated file, which binds exactly `functions`, in that order.
pub(super) fn render(bindgen_output: &str, functions: &[&str]) -> Result<String> {
    let banner = bindgen_output.lines().next().unwrap_or_default();
    let mut signatures = HashMap::new();
    let mut items = Vec::new();
    for item in syn::parse_file(bindgen_output)?.items {
        match item {
            Item::ForeignMod(block) => {
                for item in block.items {
                    if let ForeignItem::Fn(function) = item {
                        signatures.insert(function.sig.ident.to_string(), function.sig);
                    }
                }
            }
            // The layouts are those of 64-bit Unix (on Windows a `long` is shorter), and checking
            // them in tests alone keeps users' builds short.
            Item::Const(mut layout) if layout.ident == "_" => {
                layout.attrs =
                    vec![parse_quote!(#[cfg(all(test, unix, target_pointer_width = "64"))])];
                items.push(layout.into());
            }
            // bindgen opens a block for each enum constant.
            Item::Impl(block) => match items.last_mut() {
                Some(Item::Impl(last)) if owner(last).is_some() && owner(last) == owner(&block) => {
                    last.items.extend(block.items);
                }
                _ => items.push(block.into()),
            },
            other => items.push(other),
        }
    }

    let mut text =
        format!("{banner}\n// Regenerate with `cargo xtask bindings`.\n\n{}", print(items));
    if !functions.is_empty() {
        text.push_str("functions! {\n");
        for name in functions {
            let signature = signatures
                .get(*name)
                .with_context(|| format!("the header does not declare {name}"))?;
            for line in declaration(signature).lines() {
                writeln!(text, "    {line}")?;
            }
        }
        text.push_str("}\n");
    }
    Ok(text)
}

/// The type that an inherent `impl` block belongs to.
fn owner(block: &ItemImpl) -> Option<&syn::Ident> {
    match (&block.trait_, &*block.self_ty) {
        (None, Type::Path(path)) => path.path.get_ident(),
        _ => None,
    }
}

fn declaration(signature: &Signature) -> String {
    let mut signature = signature.clone();
    // An explicit unit spares the macro a second form.
    if matches!(signature.output, syn::ReturnType::Default) {
        signature.output = parse_quote!(-> ());
    }
    let function = print(vec![parse_quote!(#signature {})]);
    format!("{};", function.trim_end().trim_end_matches("{}").trim_end())
}

fn print(items: Vec<Item>) -> String {
    prettyplease::unparse(&File { shebang: None, attrs: Vec::new(), items })
}
