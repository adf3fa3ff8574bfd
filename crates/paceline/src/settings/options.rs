//! One layer of settings.

use std::fmt;
use std::path::PathBuf;

use super::error::suggestion;
use super::table::Assign;
use super::{DEFINITIONS, Definition, Settings, SettingsError, Value, read};

/// One layer of settings, such as a builder's arguments. Each value is checked as it is set.
///
/// To store or send one, list it with [`iter`](Self::iter), and [`set`](Self::set) each pair again.
#[derive(Clone, Default)]
pub struct Options(Vec<Entry>);

#[derive(Clone)]
struct Entry {
    name: &'static str,
    given: Value,
    /// `config` and `profile` have no field to assign.
    setting: Option<(&'static Definition, Assign)>,
}

impl Options {
    /// Every name that [`set`](Self::set) takes.
    pub fn names() -> impl Iterator<Item = &'static str> + Clone {
        DEFINITIONS.iter().map(|definition| definition.name).chain(["config", "profile"])
    }

    /// Sets a value, in place of any earlier one.
    ///
    /// Fails, changing nothing, if the name is unknown or the value does not suit it.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) -> Result<(), SettingsError> {
        let Some(name) = Self::names().find(|known| *known == name) else {
            return Err(SettingsError::new(format!(
                "{name:?} is not a setting{}",
                suggestion(name, Self::names())
            )));
        };
        let given = value.into();
        let setting = match DEFINITIONS.iter().find(|definition| definition.name == name) {
            Some(definition) => (definition.read)(&given).map(|assign| Some((definition, assign))),
            None if name == "config" => read::optional(read::path)(&given).map(|_| None),
            None => read::name(&given).map(|_| None),
        };
        let setting = setting.map_err(|reason| SettingsError::new(reason).within(name))?;
        self.remove(name);
        self.0.push(Entry { name, given, setting });
        Ok(())
    }

    /// Adds to a setting that takes a list, such as `rate`. For any other it is [`set`](Self::set).
    pub fn add(&mut self, name: &str, value: impl Into<Value>) -> Result<(), SettingsError> {
        match self.entry(name) {
            Some(Entry { given, setting: Some((definition, _)), .. }) if definition.is_list => {
                let all = [given.items(), value.into().items()].concat();
                self.set(name, all)
            }
            _ => self.set(name, value),
        }
    }

    /// Forgets a value, so that a lower layer's applies.
    pub fn remove(&mut self, name: &str) {
        self.0.retain(|entry| entry.name != name);
    }

    /// A value as it was given.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.entry(name).map(|entry| &entry.given)
    }

    /// Each name, with its value as it was given: passwords included.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &Value)> {
        self.0.iter().map(|entry| (entry.name, &entry.given))
    }

    fn entry(&self, name: &str) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.name == name)
    }

    /// The file that `config` names: `Some(None)` if it says to read none.
    pub(super) fn config_file(&self) -> Option<Option<PathBuf>> {
        self.get("config").and_then(|given| read::optional(read::path)(given).ok())
    }

    /// Writes this layer's value for `name`, if it has one.
    pub(super) fn assign(&self, name: &str, settings: &mut Settings) {
        if let Some(Entry { setting: Some((_, assign)), .. }) = self.entry(name) {
            assign(settings);
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut settings = Settings::default();
        let mut fields = f.debug_struct("Options");
        for entry in &self.0 {
            let shown = match &entry.setting {
                Some((definition, assign)) => {
                    assign(&mut settings);
                    (definition.show)(&settings)
                }
                None => entry.given.clone(),
            };
            fields.field(entry.name, &format_args!("{shown}"));
        }
        fields.finish()
    }
}
