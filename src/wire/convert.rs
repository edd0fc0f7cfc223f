//! Conversion between the core's types and the formats' types. `mapping.rs` pairs them up.

use crate::time::Time;
use serde::{Serialize, de::DeserializeOwned};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// A value of the core's that can be sent or stored.
pub trait Convert {
    type Wire: Serialize + DeserializeOwned;

    fn to_wire(&self) -> Self::Wire;
    fn from_wire(wire: Self::Wire) -> Self;
}

/// An enum that may have variants which version 1 lacks. [`Convert`] gives the nearest it has.
pub trait Extended: Sized {
    type Later: Serialize + DeserializeOwned;

    /// `None` for a variant of version 1.
    fn to_later(&self) -> Option<Self::Later>;
    fn from_later(later: Self::Later) -> Self;
}

/// Converts structs field by field. A field that the core names differently is written
/// `wire_name = core_name`. The core's other fields start at their defaults: all of them after `..default`,
/// or those in a further `+ { .. }`.
macro_rules! structs {
    ($($wire:path = $core:path { $($field:ident $(= $name:ident)?),* } $(+ { $($later:ident),* })? $(.. $rest:ident)?)*) => {$(
        impl Convert for $core {
            type Wire = $wire;

            fn to_wire(&self) -> $wire {
                let Self { $($($name:)? $field,)* .. } = self;
                Self::Wire { $($field: $field.to_wire()),* }
            }

            fn from_wire(wire: $wire) -> Self {
                $(let $field = Convert::from_wire(wire.$field);)*
                Self { $($($name:)? $field,)* $($($later: Default::default(),)*)? $(..Self::$rest())? }
            }
        }
    )*};
}

/// Converts enums variant by variant, each written `WireVariant(contents) = CoreVariant`.
/// Those in a further `+ LaterEnum { .. }` add `=> NearestVariantOfVersion1`.
macro_rules! enums {
    ($(
        $wire:path = $core:path {
            $($variant:ident $(($($item:ident),*))? $({ $($field:ident $(= $name:ident)?),* })? = $own:ident,)*
        }
        $(+ $later:path {
            $($new:ident $(($($new_item:ident),*))? $({ $($new_field:ident),* })? = $new_own:ident => $nearest:expr,)*
        })?
    )*) => {$(
        impl Convert for $core {
            type Wire = $wire;

            fn to_wire(&self) -> $wire {
                match self {
                    $(Self::$own $(($($item),*))? $({ $($($name:)? $field),* })? => {
                        Self::Wire::$variant $(($($item.to_wire()),*))? $({ $($field: $field.to_wire()),* })?
                    })*
                    $($(
                        #[allow(unused_variables, reason = "the nearest variant may have no place for them")]
                        Self::$new_own $(($($new_item),*))? $({ $($new_field),* })? => $nearest,
                    )*)?
                }
            }

            fn from_wire(wire: $wire) -> Self {
                match wire {
                    $(Self::Wire::$variant $(($($item),*))? $({ $($field),* })? => {
                        $($(let $field = Convert::from_wire($field);)*)?
                        Self::$own $(($(Convert::from_wire($item)),*))? $({ $($($name:)? $field),* })?
                    })*
                }
            }
        }

        $(impl Extended for $core {
            type Later = $later;

            fn to_later(&self) -> Option<$later> {
                match self {
                    $(Self::$new_own $(($($new_item),*))? $({ $($new_field),* })? => Some(
                        Self::Later::$new $(($($new_item.to_wire()),*))? $({ $($new_field: $new_field.to_wire()),* })?
                    ),)*
                    _ => None,
                }
            }

            fn from_later(later: $later) -> Self {
                match later {
                    $(Self::Later::$new $(($($new_item),*))? $({ $($new_field),* })? => Self::$new_own
                        $(($(Convert::from_wire($new_item)),*))?
                        $({ $($new_field: Convert::from_wire($new_field)),* })?,)*
                }
            }
        })?
    )*};
}

/// For values that are only ever shown to an operator, and travel as their text.
macro_rules! texts {
    ($($core:ty),*) => {$(
        impl Convert for $core {
            type Wire = String;

            fn to_wire(&self) -> String {
                self.to_string()
            }

            fn from_wire(text: String) -> Self {
                Self::Relayed(text)
            }
        }
    )*};
}

macro_rules! unchanged {
    ($($plain:ty),*) => {$(
        impl Convert for $plain {
            type Wire = Self;

            fn to_wire(&self) -> Self {
                self.clone()
            }

            fn from_wire(wire: Self) -> Self {
                wire
            }
        }
    )*};
}

pub(super) use {enums, structs, texts, unchanged};

unchanged!((), bool, u8, u16, u32, u64, String, IpAddr, Ipv4Addr, SocketAddr);

impl Convert for Time {
    type Wire = u64;

    fn to_wire(&self) -> u64 {
        self.as_micros()
    }

    fn from_wire(micros: u64) -> Time {
        Time::from_micros(micros)
    }
}

impl<T: Convert> Convert for Box<T> {
    type Wire = T::Wire;

    fn to_wire(&self) -> Self::Wire {
        T::to_wire(self)
    }

    fn from_wire(wire: Self::Wire) -> Self {
        Box::new(T::from_wire(wire))
    }
}

impl<T: Convert> Convert for Option<T> {
    type Wire = Option<T::Wire>;

    fn to_wire(&self) -> Self::Wire {
        self.as_ref().map(T::to_wire)
    }

    fn from_wire(wire: Self::Wire) -> Self {
        wire.map(T::from_wire)
    }
}

impl<T: Convert, E: Convert> Convert for Result<T, E> {
    type Wire = Result<T::Wire, E::Wire>;

    fn to_wire(&self) -> Self::Wire {
        self.as_ref().map(T::to_wire).map_err(E::to_wire)
    }

    fn from_wire(wire: Self::Wire) -> Self {
        wire.map(T::from_wire).map_err(E::from_wire)
    }
}

impl<T: Convert> Convert for Vec<T> {
    type Wire = Vec<T::Wire>;

    fn to_wire(&self) -> Self::Wire {
        self.iter().map(T::to_wire).collect()
    }

    fn from_wire(wire: Self::Wire) -> Self {
        wire.into_iter().map(T::from_wire).collect()
    }
}

impl<T: Convert> Convert for [T; 4] {
    type Wire = [T::Wire; 4];

    fn to_wire(&self) -> Self::Wire {
        self.each_ref().map(T::to_wire)
    }

    fn from_wire(wire: Self::Wire) -> Self {
        wire.map(T::from_wire)
    }
}
