//! Macros that turn one declaration into an operator's type, names and attribute handling.

/// Declares an operator: `struct Type = "name", Class { attribute: Type = default, }`.
macro_rules! operator {
    ($(#[$doc:meta])* struct $type:ident = $name:literal, $class:ident;) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct $type;

        impl $crate::op::Declared for $type {
            operator!(@names $name, $class, Self);
        }
    };
    ($(#[$doc:meta])* struct $type:ident = $name:literal, $class:ident {
        $($(#[$field_doc:meta])* $field:ident: $field_type:ty = $default:expr,)+
    }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $type {
            $($(#[$field_doc])* pub $field: $field_type,)+
        }

        impl Default for $type {
            fn default() -> Self {
                Self { $($field: $default),+ }
            }
        }

        impl $crate::op::Declared for $type {
            operator!(@names $name, $class, Self::default());
            operator!(@attributes $($field),+);
        }
    };
    (@names $name:literal, $class:ident, $default:expr) => {
        fn name(&self) -> &'static str {
            $name
        }

        fn class(&self) -> $crate::Class {
            $crate::Class::$class
        }

        fn named() -> Vec<Self> {
            vec![$default]
        }
    };
    (@attributes $($field:ident),+) => {
        fn attributes(&self) -> Vec<(&'static str, $crate::Value)> {
            vec![$((stringify!($field), $crate::attribute::Attribute::to_value(&self.$field))),+]
        }

        fn set(&mut self, key: &str, value: &$crate::Value) -> $crate::Result<bool> {
            match key {
                $(stringify!($field) => self.$field = $crate::attribute::Attribute::from_value(value)?,)+
                _ => return Ok(false),
            }
            Ok(true)
        }

        fn visit_dims(&mut self, visit: &mut dyn FnMut(&mut $crate::Dim)) {
            $($crate::attribute::Attribute::visit_dims(&mut self.$field, visit);)+
        }
    };
}

/// Makes a [`name_table!`] an attribute that is saved as its position, and printed as `word` or `number`.
macro_rules! enum_attribute {
    (@value word $this:ident) => { $crate::Value::Word(*$this as i128, $this.name()) };
    (@value number $this:ident) => { $crate::Value::Int(*$this as i128) };
    ($type:ident as $form:ident) => {
        impl $crate::attribute::Attribute for $type {
            fn to_value(&self) -> $crate::Value {
                enum_attribute!(@value $form self)
            }

            fn from_value(value: &$crate::Value) -> $crate::Result<Self> {
                let member = usize::try_from(value.integer()?).ok().and_then(|code| Self::ALL.get(code));
                member.copied().ok_or_else(|| value.is_not(&format!("a code below {}", Self::ALL.len())))
            }
        }
    };
}

/// Declares an operator whose attributes are those of its field `$inner`, and then its own `$field`.
macro_rules! wrapping_operator {
    ($type:ident = $name:literal, $class:ident, $inner:ident, $field:ident) => {
        impl $crate::op::Declared for $type {
            operator!(@names $name, $class, Self::default());

            fn attributes(&self) -> Vec<(&'static str, $crate::Value)> {
                let mut all = self.$inner.attributes();
                all.push((stringify!($field), $crate::attribute::Attribute::to_value(&self.$field)));
                all
            }

            fn set(&mut self, key: &str, value: &$crate::Value) -> $crate::Result<bool> {
                if key != stringify!($field) {
                    return self.$inner.set(key, value);
                }
                self.$field = $crate::attribute::Attribute::from_value(value)?;
                Ok(true)
            }
        }
    };
}
