//! Enumerations whose members have names.

/// Declares an enumeration whose members have names.
macro_rules! name_table {
    ($(#[$doc:meta])* enum $type:ident { $($(#[$row_doc:meta])* $variant:ident = $name:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $type {
            $(#[doc = concat!("`", $name, "`.")] $(#[$row_doc])* $variant,)+
        }

        impl $type {
            /// Every member, in declared order.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The member's name.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }
    };
}
