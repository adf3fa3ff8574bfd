//! Reading Python's values: settings, durations, costs, headers and queries.

use std::time::Duration;

use bytes::Bytes;
use encoding_rs::mem::{decode_latin1, encode_latin1_lossy, is_str_latin1};
use http::{HeaderMap, HeaderName, HeaderValue};
use paceline::Cost;
use paceline::settings::{DEFINITIONS, Kind, Options, Value};
use paceline_core::duration::{self, LONGEST};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, intern};
use url::form_urlencoded::byte_serialize;

use crate::invoke::{self, Invoke};
use crate::records::{OrRaise, invalid};

/// A rule is a few tables deep, and a list can hold itself.
const DEEPEST_SETTING: usize = 16;

fn is_sequence(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>()
}

fn value(name: &str, object: &Bound<'_, PyAny>, depth: usize) -> PyResult<Value> {
    let inner = |item: &Bound<'_, PyAny>| value(name, item, depth + 1);
    Ok(if depth > DEEPEST_SETTING {
        return Err(invalid(object.py(), format_args!("{name}: is nested too deeply")));
    } else if object.is_none() {
        Value::None
    } else if object.is_instance_of::<PyString>() {
        Value::Text(object.extract()?)
    } else if object.is_instance_of::<PyBool>() {
        Value::Bool(object.extract()?)
    } else if object.is_instance_of::<PyFloat>() {
        Value::Float(object.extract()?)
    } else if is_sequence(object) {
        Value::List(object.try_iter()?.map(|item| inner(&item?)).collect::<PyResult<_>>()?)
    } else if let Ok(table) = object.cast::<PyDict>() {
        Value::Table(
            table.iter().map(|(key, item)| Ok((key.extract()?, inner(&item)?))).collect::<PyResult<_>>()?,
        )
    } else if let Ok(whole) = object.extract() {
        Value::Integer(whole)
    } else if object.hasattr("total_seconds")? {
        Value::Float(object.invoke("total_seconds", ())?.extract()?)
    } else if object.hasattr("__fspath__")? {
        Value::Path(object.invoke("__fspath__", ())?.extract()?)
    } else if let Ok(number) = object.extract() {
        Value::Float(number)
    } else {
        return Err(PyTypeError::new_err(format!("{name} cannot be a {}", object.get_type().name()?)));
    })
}

/// `None` lifts a limit on time. For any other setting it means that none was given, as is usual in Python.
pub(crate) fn options(settings: &Bound<'_, PyDict>) -> PyResult<Options> {
    let mut options = Options::default();
    for (name, given) in settings {
        let name: &str = name.extract()?;
        let is_time = || DEFINITIONS.iter().any(|known| known.name == name && known.kind == Kind::Duration);
        if given.is_none() && Options::names().any(|known| known == name) {
            // One that has no "none", such as backoff, is left unset too.
            let _ = is_time().then(|| options.set(name, Value::None));
        } else {
            options.set(name, value(name, &given, 0)?).or_raise(settings.py())?;
        }
    }
    Ok(options)
}

fn object<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::None => py.None().into_bound_py_any(py),
        Value::Bool(value) => value.into_bound_py_any(py),
        Value::Integer(value) => value.into_bound_py_any(py),
        Value::Float(value) => value.into_bound_py_any(py),
        Value::Text(value) => value.into_bound_py_any(py),
        Value::Path(value) => value.as_os_str().into_bound_py_any(py),
        Value::List(items) => {
            items.iter().map(|item| object(py, item)).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Value::Table(table) => Ok(table_of(py, table.iter().map(|(key, item)| (&**key, item)))?.into_any()),
    }
}

fn table_of<'a, 'py>(
    py: Python<'py>,
    mut entries: impl Iterator<Item = (&'a str, &'a Value)>,
) -> PyResult<Bound<'py, PyDict>> {
    let table = PyDict::new(py);
    entries.try_for_each(|(key, item)| table.set_item(key, object(py, item)?)).map(|()| table)
}

/// The reverse of [`options`].
pub(crate) fn dict<'py>(py: Python<'py>, options: &Options) -> PyResult<Bound<'py, PyDict>> {
    table_of(py, options.iter().map(|(name, value)| (name as &str, value)))
}

/// Seconds, a `timedelta`, or text such as `1m30s`. Anything past ten years, infinity too, is ten years.
pub(crate) fn duration(name: &str, object: &Bound<'_, PyAny>) -> PyResult<Duration> {
    match value(name, object, 0)? {
        Value::Float(seconds) if seconds >= 0.0 => {
            Ok(Duration::from_secs_f64(seconds.min(LONGEST.as_secs_f64())))
        }
        Value::Integer(seconds @ 0..) => Ok(Duration::from_secs(seconds.unsigned_abs()).min(LONGEST)),
        other => duration::parse(&other.to_string())
            .map_err(|error| invalid(object.py(), format_args!("{name}: {error}"))),
    }
}

/// The amount in each unit: a whole number of requests, or a mapping such as `{"tokens": 800}`.
pub(crate) fn amounts(cost: &Bound<'_, PyAny>) -> PyResult<Vec<(String, u64)>> {
    let amounts = match cost.cast::<PyDict>() {
        Ok(units) => {
            units.iter().map(|(unit, amount)| unit.extract().ok().zip(amount.extract().ok())).collect()
        }
        Err(_) => cost.extract().ok().map(|requests| vec![("requests".into(), requests)]),
    };
    amounts.ok_or_else(|| {
        invalid(cost.py(), "cost: write a whole number from 0, or a dict like {'tokens': 800}")
    })
}

pub(crate) fn cost(cost: Option<&Bound<'_, PyAny>>) -> PyResult<Cost> {
    let Some(cost) = cost else { return Ok(Cost::ONE) };
    amounts(cost)?.into_iter().try_fold(Cost::ONE, |sum, (unit, amount)| {
        Ok(sum.with(unit.parse().map_err(|error| invalid(cost.py(), error))?, amount))
    })
}

/// A copy of bytes or a bytearray, or of text as UTF-8.
pub(crate) fn bytes(object: &Bound<'_, PyAny>) -> PyResult<Bytes> {
    Ok(match object.cast::<PyString>() {
        Ok(text) => Bytes::copy_from_slice(text.to_str()?.as_bytes()),
        Err(_) => Bytes::copy_from_slice(&object.extract::<PyBackedBytes>()?),
    })
}

/// Visits each entry of a mapping, or each pair of a sequence.
fn each_pair<'py>(
    pairs: &Bound<'py, PyAny>,
    mut visit: impl FnMut(Bound<'py, PyAny>, Bound<'py, PyAny>) -> PyResult<()>,
) -> PyResult<()> {
    let items = intern!(pairs.py(), "items");
    let is_mapping = !is_sequence(pairs) && (pairs.is_instance_of::<PyDict>() || pairs.hasattr(items)?);
    let pairs = if is_mapping { pairs.invoke(items, ())? } else { pairs.clone() };
    invoke::items(&pairs)?.iter().try_for_each(|pair| {
        let [name, value] = pair.extract()?;
        visit(name, value)
    })
}

/// Visits a value, or each of several. `None` is left out.
fn each_item<'py>(
    value: &Bound<'py, PyAny>,
    mut visit: impl FnMut(&Bound<'py, PyAny>) -> PyResult<()>,
) -> PyResult<()> {
    let is_single = value.is_instance_of::<PyString>() || value.is_instance_of::<PyBytes>();
    let mut visit = |item: &Bound<'py, PyAny>| if item.is_none() { Ok(()) } else { visit(item) };
    if is_single || value.is_instance_of::<PyInt>() || !value.hasattr(intern!(value.py(), "__iter__"))? {
        return visit(value);
    }
    invoke::items(value)?.iter().try_for_each(|item| visit(&item))
}

/// Gives `read` bytes as they are, and anything else as `str()` writes it.
fn with_text<T>(object: &Bound<'_, PyAny>, latin1: bool, read: impl FnOnce(&[u8]) -> T) -> PyResult<T> {
    if let Ok(bytes) = object.cast::<PyBytes>() {
        return Ok(read(bytes.as_bytes()));
    }
    let text = invoke::text(object)?;
    // Python's own error would hold the text, which may be a key.
    let text = text.to_str().map_err(|_| invalid(object.py(), "a header or a field is not valid Unicode"))?;
    Ok(if latin1 && is_str_latin1(text) { read(&encode_latin1_lossy(text)) } else { read(text.as_bytes()) })
}

/// A query or a form, encoded as requests does it. Text is taken to be encoded already.
pub(crate) fn urlencoded(fields: &Bound<'_, PyAny>) -> PyResult<String> {
    if fields.is_instance_of::<PyString>() || fields.is_instance_of::<PyBytes>() {
        return with_text(fields, false, |text| String::from_utf8_lossy(text).into_owned());
    }
    let mut encoded = String::new();
    each_pair(fields, |name, value| {
        each_item(&value, |item| {
            encoded.extend((!encoded.is_empty()).then_some('&'));
            with_text(&name, false, |name| encoded.extend(byte_serialize(name)))?;
            encoded.push('=');
            with_text(item, false, |item| encoded.extend(byte_serialize(item)))
        })
    })?;
    Ok(encoded)
}

/// Adds `given` to `headers`, in place of lines of the same names. A value of `None` only removes.
pub(crate) fn merge_headers(headers: &mut HeaderMap, given: &Bound<'_, PyAny>) -> PyResult<()> {
    let (py, mut earlier) = (given.py(), std::mem::take(headers));
    let mut add = |name: &HeaderName, value| {
        headers.try_append(name, value).map(drop).map_err(|_| invalid(py, "there are too many headers"))
    };
    each_pair(given, |name, value| {
        let name = with_text(&name, false, HeaderName::from_bytes)?
            .map_err(|_| invalid(py, "a header's name is empty or has a character that HTTP forbids"))?;
        earlier.remove(&name);
        each_item(&value, |line| {
            let line = with_text(line, true, HeaderValue::from_bytes)?;
            let forbidden =
                |_| invalid(py, format_args!("the {name} header has a line break or control character"));
            add(&name, line.map_err(forbidden)?)
        })
    })?;
    earlier.iter().try_for_each(|(name, value)| add(name, value.clone()))
}

pub(crate) fn header_map(given: &Bound<'_, PyAny>) -> PyResult<HeaderMap> {
    let mut headers = HeaderMap::new();
    merge_headers(&mut headers, given).map(|()| headers)
}

/// Becomes a list of pairs. Values are read as Latin-1, as `http.client` reads them, which loses nothing.
pub(crate) struct HeaderLines(pub HeaderMap);

pub(crate) fn header_lines<'py>(py: Python<'py>, headers: &HeaderMap) -> PyResult<Bound<'py, PyList>> {
    let lines = headers.iter().map(|(name, value)| (name.as_str(), decode_latin1(value.as_bytes())));
    PyList::new(py, lines.collect::<Vec<_>>())
}

impl<'py> IntoPyObject<'py> for HeaderLines {
    type Target = PyList;
    type Output = Bound<'py, PyList>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        header_lines(py, &self.0)
    }
}
