//! A deserializer that knows which field it is in, and takes `volumes:` with no value as empty.
//!
//! Templates and commented-out items leave such keys behind, and the API server accepts them.

use std::{cell::RefCell, fmt, iter};

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, Error, IntoDeserializer, MapAccess, SeqAccess,
    Visitor,
    value::{MapDeserializer, SeqDeserializer},
};

/// As in `spec.volumes[0].name`.
#[derive(Clone, Default)]
pub struct FieldPath(pub Vec<Step>);

#[derive(Clone)]
pub enum Step {
    Key(String),
    Index(usize),
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(depth, step)| match step {
            Step::Key(key) if depth == 0 => f.write_str(key),
            Step::Key(key) => write!(f, ".{key}"),
            Step::Index(index) => write!(f, "[{index}]"),
        })
    }
}

/// Wraps each of serde's parts in turn. After an error, `path` is where it arose.
pub struct Tracked<'p, T> {
    inner: T,
    path: &'p RefCell<FieldPath>,
}

impl<'p, T> Tracked<'p, T> {
    pub fn new(inner: T, path: &'p RefCell<FieldPath>) -> Self {
        Self { inner, path }
    }
}

macro_rules! forward {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            self.inner.$method($($argument,)* visitor)
        }
    )*};
}

type Names = &'static [&'static str];

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Tracked<'_, D> {
    type Error = D::Error;

    forward! {
        deserialize_any() deserialize_ignored_any() deserialize_identifier() deserialize_bool()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64()
        deserialize_f32() deserialize_f64() deserialize_char() deserialize_str()
        deserialize_string() deserialize_bytes() deserialize_byte_buf() deserialize_unit()
        deserialize_unit_struct(name: &'static str) deserialize_newtype_struct(name: &'static str)
        deserialize_tuple(length: usize) deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_enum(name: &'static str, variants: Names)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.nullable(Shape::Option, visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.nullable(Shape::List, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.nullable(Shape::Map, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.nullable(Shape::Struct(name, fields), visitor)
    }
}

impl<'de, D: Deserializer<'de>> Tracked<'_, D> {
    fn nullable<V: Visitor<'de>>(self, shape: Shape, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_option(Nullable(shape, Tracked::new(visitor, self.path)))
    }
}

enum Shape {
    Option,
    List,
    Map,
    Struct(&'static str, Names),
}

struct Nullable<'p, V>(Shape, Tracked<'p, V>);

impl<'de, V: Visitor<'de>> Visitor<'de> for Nullable<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.1.expecting(f)
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        let Self(shape, Tracked { inner, path }) = self;
        // A stray `-` is a slip, not an item with every field at its default.
        let is_an_item = matches!(path.borrow().0.last(), Some(Step::Index(_)));
        match shape {
            Shape::Option => inner.visit_none(),
            _ if is_an_item => Err(E::custom(super::explain::EMPTY)),
            Shape::List => inner.visit_seq(SeqDeserializer::new(iter::empty::<()>())),
            Shape::Map | Shape::Struct(..) => {
                inner.visit_map(MapDeserializer::new(iter::empty::<((), ())>()))
            }
        }
    }

    fn visit_some<D: Deserializer<'de>>(self, input: D) -> Result<V::Value, D::Error> {
        let Self(shape, visitor) = self;
        match shape {
            Shape::Option => visitor.inner.visit_some(Tracked::new(input, visitor.path)),
            Shape::List => input.deserialize_seq(visitor),
            Shape::Map => input.deserialize_map(visitor),
            Shape::Struct(name, fields) => input.deserialize_struct(name, fields, visitor),
        }
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Tracked<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.inner.expecting(f)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(Items(Tracked::new(items, self.path), 0))
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(Tracked::new(entries, self.path))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Tracked<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(Tracked::new(input, self.path))
    }
}

/// With the index of the next one.
struct Items<'p, A>(Tracked<'p, A>, usize);

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Items<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let Self(Tracked { inner, path }, index) = self;
        path.borrow_mut().0.push(Step::Index(*index));
        *index += 1;
        let item = inner.next_element_seed(Tracked::new(seed, path))?;
        path.borrow_mut().0.pop();
        Ok(item)
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Tracked<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_key_seed(KeySeed(Tracked::new(seed, self.path)))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        let value = self.inner.next_value_seed(Tracked::new(seed, self.path))?;
        self.path.borrow_mut().0.pop();
        Ok(value)
    }
}

/// Adds the key to the path, once it is known to be a field.
struct KeySeed<'p, S>(Tracked<'p, S>);

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for KeySeed<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<S::Value, D::Error> {
        let (Tracked { inner, path }, key) = (self.0, String::deserialize(input)?);
        let field = inner.deserialize(IntoDeserializer::<D::Error>::into_deserializer(&*key))?;
        path.borrow_mut().0.push(Step::Key(key));
        Ok(field)
    }
}
