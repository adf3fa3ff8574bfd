//! The library's hooks, answered by the methods of a Python `Hooks` object.

use std::io;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::try_unfold;
use http_body_util::{BodyExt, Full};
use paceline::{
    Body, BoxError, Classifier, Draft, Fault, HeaderMap, IntoUrl, SendError, Sender, SenderBody, Signer,
    StatusCode, Upload, Url, Verdict, Watcher,
};
use pyo3::prelude::*;

use crate::caller::{CALLER, Caller, Errand};
use crate::convert::{self, HeaderLines};
use crate::invoke::Invoke;
use crate::records::{OrRaise, from_name, invalid};
use crate::reply::Reply;

/// Asks whoever made the request.
pub(crate) struct AskCaller;

impl Classifier for AskCaller {
    fn classify<'a>(
        &'a self,
        url: &'a Url,
        reply: paceline::Reply<'a>,
    ) -> BoxFuture<'a, Result<Option<Verdict>, BoxError>> {
        let reply = Reply::seen(url, reply);
        Box::pin(async { CALLER.get().ask(|hooks| hooks.invoke("classify", (reply,)), verdict).await })
    }
}

fn verdict(value: &Bound<'_, PyAny>) -> PyResult<Option<Verdict>> {
    if value.is_none() {
        return Ok(None);
    }
    value.extract().ok().and_then(from_name).map(Some).ok_or_else(|| {
        invalid(value.py(), "a classifier must return 'ok', 'absent', 'throttled', 'retry', 'fatal' or None")
    })
}

impl Signer for AskCaller {
    fn sign<'a>(&'a self, draft: &'a mut Draft) -> BoxFuture<'a, Result<(), BoxError>> {
        let (method, url) = (draft.method.to_string(), draft.url.to_string());
        let (headers, body) = (HeaderLines(draft.headers.clone()), draft.body.clone());
        Box::pin(async move {
            let caller = CALLER.get();
            let asked = caller
                .ask(move |hooks| hooks.invoke("sign", (method, url, headers, body.as_deref())), signed);
            (draft.url, draft.headers) = asked.await?;
            Ok(())
        })
    }
}

fn signed(value: &Bound<'_, PyAny>) -> PyResult<(Url, HeaderMap)> {
    let (url, headers): (String, Bound<'_, PyAny>) = value.extract()?;
    Ok((url.into_url().or_raise(value.py())?, convert::header_map(&headers)?))
}

type Sent = Result<http::Response<SenderBody>, SendError>;

impl Sender for AskCaller {
    fn send(&self, request: http::Request<Upload>) -> BoxFuture<'_, Sent> {
        Box::pin(async {
            let (head, body) = request.into_parts();
            let body = body.collect().await.map_err(|error| SendError::new(Fault::Upload, error))?.to_bytes();
            let (method, url, headers) =
                (head.method.to_string(), head.uri.to_string(), HeaderLines(head.headers));
            let caller = CALLER.get();
            let asked = caller.ask(move |hooks| hooks.invoke("send", (method, url, headers, &*body)), sent);
            asked.await.map_err(|error| SendError::new(Fault::Upload, error))?
        })
    }
}

/// Reads `(status, headers, body)`, or `(fault, message)`.
fn sent(value: &Bound<'_, PyAny>) -> PyResult<Sent> {
    if value.len()? == 2 {
        let (fault, message): (String, String) = value.extract()?;
        return Ok(Err(SendError::new(from_name(&fault).unwrap_or(Fault::Broken), message)));
    }
    let (status, headers, body): (u16, Bound<'_, PyAny>, Bound<'_, PyAny>) = value.extract()?;
    let body = Full::new(convert::bytes(&body)?).map_err(|never| match never {});
    let mut response = http::Response::new(body.boxed_unsync());
    *response.status_mut() = StatusCode::from_u16(status).map_err(|error| invalid(value.py(), error))?;
    *response.headers_mut() = convert::header_map(&headers)?;
    Ok(Ok(response))
}

impl Watcher for Caller {
    fn sending(&self) -> io::Result<()> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        self.push(Errand::notice(move |hooks| hooks.invoke("sent", (now,))));
        Ok(())
    }
}

/// A body that is read from the caller piece by piece. HTTP/2 polls it outside the request's own task.
pub(crate) fn upload(caller: Arc<Caller>) -> Body {
    fn piece(value: &Bound<'_, PyAny>) -> PyResult<Option<Bytes>> {
        (!value.is_none()).then(|| convert::bytes(value)).transpose()
    }
    Body::stream(try_unfold(caller, |caller| async {
        let piece = caller.ask(|hooks| hooks.invoke("read", ()), piece).await?;
        Ok::<_, BoxError>(piece.map(|piece| (piece, caller)))
    }))
}
