//! From a call's keywords to a request.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_TYPE, HeaderValue};
use paceline::{Body, Client, HeaderMap, IntoUrl, Method, RequestBuilder, Url};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::caller::Caller;
use crate::convert;
use crate::hooks::{self, AskCaller};
use crate::limiter::Budget;
use crate::records::{OrRaise, invalid};
use crate::{invoke, json};

#[derive(Clone, Copy)]
pub(crate) enum Delivery {
    Whole,
    Stream,
    Forward,
}

pub(crate) struct Plan {
    pub request: RequestBuilder,
    pub delivery: Delivery,
}

/// Keywords that start with an underscore are the package's own. A value of `None` is as if left out.
pub(crate) fn plan<'py>(
    client: &Client,
    method: &str,
    url: &Bound<'py, PyAny>,
    options: &Bound<'py, PyDict>,
    caller: &Arc<Caller>,
) -> PyResult<Plan> {
    let py = url.py();
    let is_upper = !method.bytes().any(|byte| byte.is_ascii_lowercase());
    let method = if is_upper { method.parse::<Method>() } else { method.to_ascii_uppercase().parse() }
        .map_err(|_| invalid(py, "the method must be one word, such as GET"))?;
    let url = invoke::text(url)?;
    let url = url.to_str()?;
    if options.is_empty() {
        return Ok(Plan { request: client.request(method, url), delivery: Delivery::Whole });
    }
    let given = |name: &Bound<'py, PyString>| {
        Ok::<_, PyErr>(options.get_item(name)?.filter(|value| !value.is_none()))
    };
    let request = match given(pyo3::intern!(py, "params"))? {
        Some(params) => {
            let mut url = url.into_url().or_raise(py)?;
            add_query(&mut url, &convert::urlencoded(&params)?);
            client.request(method, url)
        }
        None => client.request(method, url),
    };
    let mut headers = HeaderMap::new();
    if let Some(content_type) = given(pyo3::intern!(py, "_content_type"))? {
        let content_type =
            HeaderValue::from_str(content_type.extract()?).map_err(|error| invalid(py, error))?;
        headers.insert(CONTENT_TYPE, content_type);
    } else if given(pyo3::intern!(py, "json"))?.is_some() {
        headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
    }
    for layer in [pyo3::intern!(py, "_client_headers"), pyo3::intern!(py, "headers")] {
        given(layer)?.map_or(Ok(()), |lines| convert::merge_headers(&mut headers, &lines))?;
    }
    let plan = Plan { request: request.headers(headers), delivery: Delivery::Whole };
    // A copy, since reading a value can run Python that changes the original.
    let mut given = options.copy()?.into_iter().filter(|(_, value)| !value.is_none());
    given.try_fold(plan, |plan, (name, value)| apply(plan, name.extract()?, &value, caller))
}

fn add_query(url: &mut Url, more: &str) {
    match url.query() {
        _ if more.is_empty() => {}
        None | Some("") => url.set_query(Some(more)),
        Some(query) => url.set_query(Some(&format!("{query}&{more}"))),
    }
}

fn time_limit(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Duration> {
    let limit = Some(convert::duration(name, value)?).filter(|limit| !limit.is_zero());
    limit.ok_or_else(|| {
        invalid(value.py(), format_args!("{name}: must be above 0; for no limit, give math.inf"))
    })
}

fn apply(plan: Plan, name: &str, value: &Bound<'_, PyAny>, caller: &Arc<Caller>) -> PyResult<Plan> {
    let Plan { request, mut delivery } = plan;
    let request = match name {
        "params" | "headers" | "_client_headers" | "_content_type" | "_settings" => request,
        "timeout" => request.timeout(time_limit(name, value)?),
        "deadline" => request.deadline(time_limit(name, value)?),
        "max_wait" => request.max_wait(convert::duration(name, value)?),
        "priority" => request.priority(value.extract()?),
        "idempotent" => request.idempotent(value.is_truthy()?),
        "bypass" => request.bypass(value.is_truthy()?),
        "cost" => convert::amounts(value)?
            .iter()
            .fold(request, |request, (unit, amount)| request.cost_in(unit, *amount)),
        "allow_redirects" if value.is_truthy()? => request,
        "allow_redirects" => request.max_redirects(0),
        "stream" => {
            delivery = if value.is_truthy()? { Delivery::Stream } else { delivery };
            request
        }
        "_forward" => {
            delivery = Delivery::Forward;
            request.raw().max_redirects(0).exact_target(value.extract()?)
        }
        "json" => request.body(json::encode(value)?),
        "_body" => request.body(convert::bytes(value)?),
        "_form" => request.body(convert::urlencoded(value)?),
        "_file" => request.body(Body::file(value.extract::<PathBuf>()?)),
        "_upload" => request.body(hooks::upload(caller.clone())),
        "_basic_auth" => {
            let [user, password]: [Bound<'_, PyAny>; 2] = value.extract()?;
            request.basic_auth(convert::bytes(&user)?, convert::bytes(&password)?)
        }
        "_sign" => request.signer(Arc::new(AskCaller)),
        "_send" => request.via(Arc::new(AskCaller)).raw(),
        "_tell_sends" => request.watch(caller.clone()),
        "_limiter" => request.paced_by(&value.cast::<Budget>()?.get().limiter(value.py())?),
        _ => return Err(PyTypeError::new_err(format!("a request has no keyword {name:?}"))),
    };
    Ok(Plan { request, delivery })
}
