//! The stored form. Whatever a format calls a value, it becomes text for that setting's parser.

use super::{Config, ConfigPatch, Growth, WhenAbandoned, WhenFull};
use super::{KEYS, SETTINGS, SHAPES, Setting, parse};
use crate::error::ConfigError;
use serde::de::{self, DeserializeSeed, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor};
use serde::ser::{SerializeMap, SerializeStruct};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::convert::Infallible;
use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

/// Each key in the usual cases. Under `#[serde(flatten)]`, serde hands over only the keys that are
/// listed, and drops any other in silence.
static USUAL_KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let capitalize = |word: &str| word[..1].to_ascii_uppercase() + &word[1..];
    let other_cases = KEYS.iter().flat_map(|key| {
        let pascal: String = key.split('_').map(capitalize).collect();
        let camel = key[..1].to_owned() + &pascal[1..];
        [
            key.replace('_', "-"),
            key.to_ascii_uppercase(),
            pascal,
            camel,
        ]
    });
    let other_cases = other_cases.filter(|key| !KEYS.contains(&key.as_str()));
    KEYS.iter()
        .copied()
        .chain(other_cases.map(|key| &*key.leak()))
        .collect()
});

/// How to ask a format for a value. Asked for any value, RON leaves out the name of an enum's variant.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Any,
    /// Every variant is a bare name, so the format can be asked for one.
    Name,
    /// It may be a name, a number or a table. Its variants differ even without their names.
    Growth,
}

impl Shape {
    fn of(setting: &Setting) -> Self {
        let index = KEYS.iter().position(|&key| key == setting.key());
        SHAPES[index.expect("every setting has a key")]
    }
}

/// A setting's value, as it is written.
pub(super) trait Stored: Copy {
    const SHAPE: Shape = Shape::Any;

    /// `None` for an optional setting that is unset.
    fn stored(self) -> Option<impl Serialize>;
}

macro_rules! stored_as_it_is {
    ($shape:ident: $($type:ty),+) => {$(
        impl Stored for $type {
            const SHAPE: Shape = Shape::$shape;

            fn stored(self) -> Option<impl Serialize> {
                Some(self)
            }
        }
    )+};
}

stored_as_it_is!(Any: bool, usize, f64);
stored_as_it_is!(Name: WhenAbandoned, WhenFull);
stored_as_it_is!(Growth: Growth);

impl Stored for Duration {
    fn stored(self) -> Option<impl Serialize> {
        Some(humantime::format_duration(self).to_string())
    }
}

impl<T: Stored> Stored for Option<T> {
    fn stored(self) -> Option<impl Serialize> {
        self?.stored()
    }
}

/// Takes the settings one by one.
pub(super) trait Entries {
    type Error;

    fn add(&mut self, key: &'static str, value: impl Serialize) -> Result<(), Self::Error>;
}

struct Count(usize);
struct AsStruct<S>(S);
struct AsMap<M>(M);

impl Entries for Count {
    type Error = Infallible;

    fn add(&mut self, _: &'static str, _: impl Serialize) -> Result<(), Infallible> {
        self.0 += 1;
        Ok(())
    }
}

impl<S: SerializeStruct> Entries for AsStruct<S> {
    type Error = S::Error;

    fn add(&mut self, key: &'static str, value: impl Serialize) -> Result<(), S::Error> {
        self.0.serialize_field(key, &value)
    }
}

impl<M: SerializeMap> Entries for AsMap<M> {
    type Error = M::Error;

    fn add(&mut self, key: &'static str, value: impl Serialize) -> Result<(), M::Error> {
        self.0.serialize_entry(key, &value)
    }
}

pub(super) struct Writer<E> {
    entries: E,
    /// What stands for an unset setting. A `Config` leaves the key out; a patch cannot.
    unset: Option<&'static str>,
}

impl<E: Entries> Writer<E> {
    fn fill(entries: E, patch: &ConfigPatch, unset: Option<&'static str>) -> Result<E, E::Error> {
        let mut writer = Self { entries, unset };
        patch.write(&mut writer)?;
        Ok(writer.entries)
    }

    pub(super) fn write(
        &mut self,
        key: &'static str,
        named: Option<impl Stored>,
    ) -> Result<(), E::Error> {
        match (named.map(Stored::stored), self.unset) {
            (Some(Some(value)), _) => self.entries.add(key, value),
            (Some(None), Some(unset)) => self.entries.add(key, unset),
            _ => Ok(()),
        }
    }
}

/// RON reads a struct only from a struct. A binary format gets a map, since it may write a struct
/// with no keys, and some settings are left out.
fn serialize<S: Serializer>(
    patch: &ConfigPatch,
    unset: Option<&'static str>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let Ok(Count(count)) = Writer::fill(Count(0), patch, unset);
    if serializer.is_human_readable() {
        let fields = AsStruct(serializer.serialize_struct("Config", count)?);
        Writer::fill(fields, patch, unset)?.0.end()
    } else {
        let entries = AsMap(serializer.serialize_map(Some(count))?);
        Writer::fill(entries, patch, unset)?.0.end()
    }
}

impl Serialize for Config {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize(&self.clone().into(), None, serializer)
    }
}

impl Serialize for ConfigPatch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize(self, Some("none"), serializer)
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ConfigPatch::deserialize(deserializer).map(|patch| patch.over_defaults())
    }
}

impl<'de> Deserialize<'de> for ConfigPatch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let is_compact = !deserializer.is_human_readable();
        deserializer.deserialize_struct("Config", &USUAL_KEYS, PatchVisitor { is_compact })
    }
}

macro_rules! deserialize_with {
    ($($type:ty => $parser:ident),+) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let key = stringify!($parser);
                let text = Text::of(key, Self::SHAPE).deserialize(deserializer)?;
                let parsed = parse::$parser(parse::unquoted(&text));
                parsed.map_err(|why| de::Error::custom(ConfigError::invalid(key, &text, why)))
            }
        }
    )+};
}

deserialize_with!(Growth => growth, WhenAbandoned => when_abandoned, WhenFull => when_full);

struct PatchVisitor {
    /// A binary format, such as MessagePack, may store a struct as a list of its values.
    is_compact: bool,
}

impl<'de> Visitor<'de> for PatchVisitor {
    type Value = ConfigPatch;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of pool settings")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<ConfigPatch, A::Error> {
        let mut patch = ConfigPatch::default();
        let mut seen = Vec::<(&str, String)>::new();
        while let Some((setting, label)) = map.next_key_seed(Key)? {
            if let Some((key, first)) = seen.iter().find(|(key, _)| *key == setting.key()) {
                let message = format!("{key} is set twice, as `{first}` and as `{label}`");
                return Err(de::Error::custom(message));
            }
            map.next_value_seed(Value(setting, &label, &mut patch))?;
            seen.push((setting.key(), label));
        }
        Ok(patch)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut values: A) -> Result<ConfigPatch, A::Error> {
        if !self.is_compact {
            return Err(de::Error::invalid_type(de::Unexpected::Seq, &self));
        }
        let mut patch = ConfigPatch::default();
        for setting in SETTINGS {
            values.next_element_seed(Value(setting, setting.key(), &mut patch))?;
        }
        Ok(patch)
    }
}

/// Reads a key. It fails inside the deserializer, which can then add the key's line to the error.
struct Key;

impl<'de> DeserializeSeed<'de> for Key {
    type Value = (&'static Setting, String);

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        let label = Text::of("a key", Shape::Name).deserialize(deserializer)?;
        Ok((Setting::named(&label).map_err(de::Error::custom)?, label))
    }
}

/// Reads the value of a setting, which its author called by this label, into a patch.
struct Value<'a>(&'a Setting, &'a str, &'a mut ConfigPatch);

impl<'de> DeserializeSeed<'de> for Value<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        let Self(setting, label, patch) = self;
        let text = Text::of(label, Shape::of(setting)).deserialize(deserializer)?;
        setting.set(patch, label, &text).map_err(de::Error::custom)
    }
}

/// Reads any value as text. An enum's variant becomes `name` or `name(content)`.
#[derive(Clone, Copy)]
struct Text<'a> {
    label: &'a str,
    shape: Shape,
}

impl<'a> Text<'a> {
    const NULL: &'static str = "null";

    fn of(label: &'a str, shape: Shape) -> Self {
        Self { label, shape }
    }

    fn content(self) -> Self {
        Self::of(self.label, Shape::Any)
    }

    fn variant(name: String, content: &str) -> String {
        match content {
            "" | Self::NULL => name,
            _ => format!("{name}({content})"),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Text<'_> {
    type Value = String;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<String, D::Error> {
        match self.shape {
            Shape::Name => deserializer.deserialize_identifier(self),
            Shape::Any | Shape::Growth => deserializer.deserialize_any(self),
        }
    }
}

macro_rules! visit_as_text {
    ($($method:ident: $type:ty),+) => {$(
        fn $method<E>(self, value: $type) -> Result<String, E> {
            // `Debug` keeps a float's point, so that `2.000` does not pass for a count of 2.
            Ok(format!("{value:?}"))
        }
    )+};
}

impl<'de> Visitor<'de> for Text<'_> {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "one value for {}", self.label)
    }

    visit_as_text!(
        visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128,
        visit_f64: f64
    );

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }

    /// RON gives `adaptive` as a unit.
    fn visit_unit<E>(self) -> Result<String, E> {
        let is_growth = self.shape == Shape::Growth;
        Ok(if is_growth { "adaptive" } else { Self::NULL }.to_owned())
    }

    /// RON gives `threshold(0.3)` as a list of one.
    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<String, A::Error> {
        let invalid = || de::Error::invalid_type(de::Unexpected::Seq, &self);
        if self.shape != Shape::Growth {
            return Err(invalid());
        }
        let share = list
            .next_element_seed(self.content())?
            .ok_or_else(invalid)?;
        match list.next_element::<de::IgnoredAny>()? {
            None => Ok(share),
            Some(_) => Err(invalid()),
        }
    }

    fn visit_none<E: de::Error>(self) -> Result<String, E> {
        self.visit_unit()
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<String, D::Error> {
        self.deserialize(deserializer)
    }

    /// Most formats write a variant as a table of one key: `{ threshold = 0.3 }`.
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<String, A::Error> {
        let Some(name) = map.next_key::<String>()? else {
            return Ok(String::new());
        };
        let content = map.next_value_seed(self.content())?;
        match map.next_key::<de::IgnoredAny>()? {
            None => Ok(Self::variant(name, &content)),
            Some(_) => Err(de::Error::invalid_type(de::Unexpected::Map, &self)),
        }
    }

    /// YAML writes a variant as a tag: `!threshold 0.3`.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<String, A::Error> {
        let (name, content) = tagged.variant::<String>()?;
        let content = content.newtype_variant_seed(self.content())?;
        Ok(Self::variant(name, &content))
    }
}
