//! Derives everything that lists the settings from their one declaration.

/// Takes each setting as `name: Type = default => parser`. The name is also the stored key and, in
/// upper case, the end of the environment variable.
macro_rules! settings {
    (
        $(#[$config_meta:meta])*
        pub struct Config {
            $($(#[$meta:meta])* $name:ident: $type:ty = $default:expr => $parser:path,)+
        }
        $(#[$patch_meta:meta])*
        pub struct ConfigPatch;
    ) => {
        $(#[$config_meta])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct Config {
            $($(#[$meta])* pub $name: $type,)+
        }

        impl Default for Config {
            fn default() -> Self {
                Self { $($name: $default,)+ }
            }
        }

        $(#[$patch_meta])*
        #[derive(Clone, Default, PartialEq)]
        pub struct ConfigPatch {
            $(pub(crate) $name: Option<$type>,)+
        }

        /// A patch that names every setting.
        impl From<Config> for ConfigPatch {
            fn from(config: Config) -> Self {
                Self { $($name: Some(config.$name),)+ }
            }
        }

        impl ConfigPatch {
            /// Changes the settings that this patch names, and no others.
            pub fn apply(&self, config: &mut Config) {
                $(config.$name = self.$name.unwrap_or(config.$name);)+
            }

            /// Both patches in one. Where both name a setting, `later` wins.
            pub(crate) fn then(&self, later: &Self) -> Self {
                Self { $($name: later.$name.or(self.$name),)+ }
            }

            #[cfg(feature = "serde")]
            fn write<E: stored::Entries>(
                &self,
                writer: &mut stored::Writer<E>,
            ) -> Result<(), E::Error> {
                $(writer.write(stringify!($name), self.$name)?;)+
                Ok(())
            }
        }

        impl std::fmt::Debug for ConfigPatch {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let mut named = f.debug_struct("ConfigPatch");
                $(if let Some(value) = &self.$name {
                    named.field(stringify!($name), value);
                })+
                named.finish()
            }
        }

        const KEYS: &[&str] = &[$(stringify!($name),)+];

        #[cfg(feature = "serde")]
        const SHAPES: &[stored::Shape] = &[$(<$type as stored::Stored>::SHAPE,)+];

        const SETTINGS: &[Setting] = &[$(Setting::new(stringify!($name), |patch, text| {
            $parser(text).map(|value| patch.$name = Some(value))
        }),)+];
    };
}

pub(super) use settings;
