//! The function tables. Symbols are looked up once, and a call costs one null check.

/// Declares a table type. The generated file that follows gives it functions with `functions!`.
macro_rules! table {
    ($(#[$doc:meta])* $table:ident) => {
        $(#[$doc])*
        pub struct $table {
            path: ::std::path::PathBuf,
            addresses: [Option<unsafe extern "system" fn()>; $table::SYMBOLS.len()],
        }

        type Table = $table;

        impl $table {
            pub(crate) fn resolve(library: &crate::loader::Library) -> Self {
                let mut addresses = [None; Self::SYMBOLS.len()];
                library.resolve(Self::SYMBOLS, &mut addresses);
                Self { path: library.path().to_owned(), addresses }
            }

            /// The file name or path that the library was opened by.
            pub fn path(&self) -> &::std::path::Path {
                &self.path
            }

            /// Whether `symbol` is bound here and the library exports it.
            pub fn has(&self, symbol: &str) -> bool {
                let index = Self::SYMBOLS.iter().position(|name| *name == symbol);
                index.is_some_and(|index| self.addresses[index].is_some())
            }
        }

        impl ::std::fmt::Debug for $table {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.debug_tuple(stringify!($table)).field(&self.path).finish()
            }
        }
    };
}

/// Turns C declarations into methods of the module's table.
///
/// Addresses sit untyped in one array, filled by one loop, and the methods are inline. So a function
/// that a program never calls costs it no machine code and almost no build time.
macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $output:ty;)*) => {
        enum Slot {
            $($name,)*
        }

        impl Table {
            /// The name of every function bound here.
            pub const SYMBOLS: &'static [&'static str] = &[$(stringify!($name)),*];

            $(
                /// Calls the C function of this name, if the library has it.
                ///
                /// # Safety
                /// The vendor's rules for that function apply.
                #[inline]
                pub unsafe fn $name(&self, $($argument: $type),*) -> Result<$output, crate::MissingSymbol> {
                    type Function = unsafe extern "system" fn($($type),*) -> $output;
                    match self.addresses[Slot::$name as usize] {
                        // SAFETY: the slot holds the symbol of this name, which the header declares
                        // with this signature, and its library is never unloaded.
                        Some(address) => Ok(unsafe {
                            ::core::mem::transmute::<unsafe extern "system" fn(), Function>(address)($($argument),*)
                        }),
                        None => Err(crate::MissingSymbol(stringify!($name))),
                    }
                }
            )*
        }
    };
}
