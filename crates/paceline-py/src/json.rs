//! Writing a Python value as JSON. The result is that of a compact `json.dumps`.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use pyo3::{PyTypeInfo, intern};
use serde::Serialize;

use crate::invoke::{self, Invoke};
use crate::records::invalid;

/// A list can hold itself, and a thread's stack can be small.
const DEEPEST: usize = 500;

pub(crate) fn encode(value: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    let mut writer = Writer(Vec::with_capacity(128));
    writer.value(value, 0).map(|()| writer.0)
}

/// It names no value, since a body can hold a key.
#[cold]
fn refusal(py: Python<'_>, why: impl std::fmt::Display) -> PyErr {
    invalid(py, format_args!("json cannot be encoded: {why}"))
}

struct Writer(Vec<u8>);

impl Writer {
    fn value(&mut self, value: &Bound<'_, PyAny>, depth: usize) -> PyResult<()> {
        let py = value.py();
        if let Ok(text) = value.cast::<PyString>() {
            self.put(text.to_str().map_err(|_| refusal(py, "a text is not valid Unicode"))?);
        } else if depth > DEEPEST {
            return Err(refusal(py, format_args!("it holds itself, or is nested more than {DEEPEST} deep")));
        } else if let Ok(table) = value.cast_exact::<PyDict>() {
            // A copy, since writing a value can run Python that changes the original.
            self.series(*b"{}", table.copy()?, |writer, (key, item)| writer.entry(&key, &item, depth))?;
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            self.series(*b"[]", list, |writer, item| writer.value(&item, depth + 1))?;
        } else if value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>() {
            // A subclass can have items, or an order, of its own.
            self.series(*b"[]", invoke::items(value)?, |writer, item| writer.value(&item, depth + 1))?;
        } else if value.is_instance_of::<PyDict>() {
            let entries = invoke::items(&value.invoke(intern!(py, "items"), ())?)?;
            self.series(*b"{}", entries, |writer, entry| {
                let [key, item]: [Bound<'_, PyAny>; 2] = entry.extract()?;
                writer.entry(&key, &item, depth)
            })?;
        } else {
            self.scalar(value, "a value")?;
        }
        Ok(())
    }

    fn series<T>(
        &mut self,
        [open, close]: [u8; 2],
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> PyResult<()>,
    ) -> PyResult<()> {
        self.0.push(open);
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.0.push(b',');
            }
            write(self, item)?;
        }
        self.0.push(close);
        Ok(())
    }

    fn entry(&mut self, key: &Bound<'_, PyAny>, item: &Bound<'_, PyAny>, depth: usize) -> PyResult<()> {
        if key.is_instance_of::<PyString>() {
            self.value(key, depth)?;
        } else {
            self.series(*b"\"\"", [key], |writer, key| writer.scalar(key, "a key"))?;
        }
        self.0.push(b':');
        self.value(item, depth + 1)
    }

    fn scalar(&mut self, value: &Bound<'_, PyAny>, role: &str) -> PyResult<()> {
        let py = value.py();
        if value.is_none() {
            self.put(&());
        } else if let Ok(truth) = value.cast::<PyBool>() {
            self.put(&truth.is_true());
        } else if value.is_instance_of::<PyInt>() {
            match value.extract::<i64>() {
                Ok(small) => self.put(&small),
                Err(_) => {
                    self.put_repr::<PyInt>(value).map_err(|_| refusal(py, "a number has too many digits"))?
                }
            }
        } else if let Ok(number) = value.cast::<PyFloat>() {
            match number.value() {
                number if !number.is_finite() => return Err(refusal(py, "JSON has no NaN or infinity")),
                // serde spells these otherwise, which would break a signature made over `json.dumps`.
                number if number != 0.0 && number.abs() < 1e-4 => self.put_repr::<PyFloat>(value)?,
                number => self.put(&number),
            }
        } else {
            return Err(refusal(py, format_args!("{role} is of type {}", value.get_type().name()?)));
        }
        Ok(())
    }

    /// Writes `number` as its base type `T` would, whatever a subclass says.
    fn put_repr<T: PyTypeInfo>(&mut self, number: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = number.py();
        let digits = py.get_type::<T>().into_any().invoke(intern!(py, "__repr__"), (number,))?;
        self.0.extend_from_slice(digits.extract::<&str>()?.as_bytes());
        Ok(())
    }

    fn put(&mut self, plain: &(impl Serialize + ?Sized)) {
        serde_json::to_writer(&mut self.0, plain).expect("memory takes any plain value");
    }
}
