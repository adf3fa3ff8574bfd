//! What `paceline.Response` is made from. Its parts become Python objects only when asked for.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use encoding_rs::Encoding;
use futures_util::task::AtomicWaker;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode, Version};
use paceline::{BodyStream, Error, Response, Url};
use parking_lot::Mutex;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use crate::convert;
use crate::process::{self, Local};
use crate::records::invalid;
use crate::task::Task;

/// A response's head, the body that has been received, and any that is still to come.
#[pyclass(frozen, module = "paceline._native")]
pub(crate) struct Reply {
    status: StatusCode,
    is_http2: bool,
    headers: HeaderMap,
    #[pyo3(get)]
    url: String,
    #[pyo3(get)]
    attempts: u32,
    body: Mutex<Body>,
    rest: Option<Local<Arc<Rest>>>,
}

enum Body {
    Received(Bytes),
    Moved(Py<PyBytes>),
}

/// Like `PyBytes::new`, but large ones are put in huge pages, and a lack of memory is an exception.
#[allow(unsafe_code)]
fn copy<'py>(py: Python<'py>, data: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    // SAFETY: given no contents, Python returns a new `bytes` of that length for us to fill, or null with an
    // exception set. Nobody else has seen it yet, unless it is the empty one, of which nothing is written.
    unsafe {
        let new = ffi::PyBytes_FromStringAndSize(std::ptr::null(), data.len() as ffi::Py_ssize_t);
        let new = Bound::from_owned_ptr_or_err(py, new)?;
        let room = std::slice::from_raw_parts_mut(ffi::PyBytes_AsString(new.as_ptr()).cast(), data.len());
        paceline::prefer_huge_pages(room);
        room.write_copy_of_slice(data);
        Ok(new.cast_into_unchecked())
    }
}

struct Rest {
    stream: Mutex<Option<BodyStream>>,
    /// So that closing from another thread ends a read.
    reader: AtomicWaker,
}

impl Rest {
    fn poll(&self, cx: &mut Context<'_>) -> Poll<Result<Option<Chunk>, Error>> {
        self.reader.register(cx.waker());
        let Some(stream) = &mut *self.stream.lock() else { return Poll::Ready(Ok(None)) };
        let chunk = ready!(Pin::new(&mut std::pin::pin!(stream.chunk())).poll(cx));
        Poll::Ready(chunk.map(|chunk| chunk.map(Chunk)))
    }
}

struct Chunk(Bytes);

impl<'py> IntoPyObject<'py> for Chunk {
    type Target = PyBytes;
    type Output = Bound<'py, PyBytes>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Ok(PyBytes::new(py, &self.0))
    }
}

impl Reply {
    fn of<B>(response: Response<B>, split: impl FnOnce(B) -> (Bytes, Option<BodyStream>)) -> Self {
        let (url, attempts) = (response.url_text().to_owned(), response.attempts());
        let (head, body) = http::Response::from(response).into_parts();
        let (received, rest) = split(body);
        let rest = rest.map(|stream| Rest { stream: Mutex::new(Some(stream)), reader: AtomicWaker::new() });
        Self {
            status: head.status,
            is_http2: head.version == Version::HTTP_2,
            headers: head.headers,
            url,
            attempts,
            body: Mutex::new(Body::Received(received)),
            rest: rest.map(|rest| Local::new(Arc::new(rest))),
        }
    }

    pub(crate) fn whole(response: Response) -> Self {
        Self::of(response, |body| (body, None))
    }

    pub(crate) fn streamed(response: Response<BodyStream>) -> Self {
        Self::of(response, |body| {
            body.as_whole().cloned().map_or((Bytes::new(), Some(body)), |all| (all, None))
        })
    }

    /// A copy of what a classifier is shown.
    pub(crate) fn seen(url: &Url, reply: paceline::Reply<'_>) -> Self {
        let body = Mutex::new(Body::Received(Bytes::copy_from_slice(reply.body)));
        let (status, headers, url) = (reply.status, reply.headers.clone(), url.to_string());
        Self { status, is_http2: false, headers, url, attempts: 1, body, rest: None }
    }
}

#[pymethods]
impl Reply {
    #[new]
    fn new(
        status: u16,
        is_http2: bool,
        headers: &Bound<'_, PyAny>,
        url: String,
        attempts: u32,
        body: Py<PyBytes>,
    ) -> PyResult<Self> {
        let status = StatusCode::from_u16(status).map_err(|error| invalid(headers.py(), error))?;
        let (headers, body) = (convert::header_map(headers)?, Mutex::new(Body::Moved(body)));
        Ok(Self { status, is_http2, headers, url, attempts, body, rest: None })
    }

    #[getter]
    fn status(&self) -> u16 {
        self.status.as_u16()
    }

    #[getter]
    fn reason(&self) -> &'static str {
        self.status.canonical_reason().unwrap_or_default()
    }

    #[getter]
    fn is_http2(&self) -> bool {
        self.is_http2
    }

    /// Whether the body has to be read with `chunk`.
    #[getter]
    fn is_streaming(&self) -> bool {
        self.rest.is_some()
    }

    fn header_lines<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        convert::header_lines(py, &self.headers)
    }

    /// The charset that `Content-Type` names, if it is a known one, by a name that Python has too.
    fn charset(&self) -> Option<&'static str> {
        let content_type: mime::Mime = self.headers.get(CONTENT_TYPE)?.to_str().ok()?.parse().ok()?;
        let named =
            Encoding::for_label_no_replacement(content_type.get_param(mime::CHARSET)?.as_str().as_bytes())?;
        match named.name() {
            "ISO-8859-8-I" => Some("ISO-8859-8"),
            "windows-874" => Some("cp874"),
            "x-mac-cyrillic" => Some("mac-cyrillic"),
            "x-user-defined" => None,
            name => Some(name),
        }
    }

    /// The body, unless it is streaming. It moves into Python, so that it is not held twice.
    #[getter]
    fn content(&self, py: Python<'_>) -> PyResult<Option<Py<PyBytes>>> {
        let mut body = self.body.lock();
        match &*body {
            _ if self.rest.is_some() => Ok(None),
            Body::Moved(moved) => Ok(Some(moved.clone_ref(py))),
            Body::Received(received) => {
                let moved = copy(py, received)?.unbind();
                *body = Body::Moved(moved.clone_ref(py));
                Ok(Some(moved))
            }
        }
    }

    /// A task for the next piece of the body, or `None` at its end or after `close`.
    fn chunk(&self, hooks: &Bound<'_, PyAny>) -> PyResult<Task> {
        let rest =
            self.rest.as_ref().map(|rest| rest.get().cloned().ok_or_else(process::inherited)).transpose()?;
        Task::new(hooks, |_| {
            Ok(poll_fn(move |cx| rest.as_ref().map_or(Poll::Ready(Ok(None)), |rest| rest.poll(cx))))
        })
    }

    /// Give up the rest of the body, and the request's place among those in flight.
    fn close(&self) {
        if let Some(rest) = self.rest.as_ref().and_then(Local::get) {
            rest.stream.lock().take();
            rest.reader.wake();
        }
    }
}
