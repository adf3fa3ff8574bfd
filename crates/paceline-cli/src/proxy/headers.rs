//! The headers that stop at the proxy: those about one connection, and those that instruct it.

use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, Entry, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use paceline::RequestBuilder;
use paceline_core::duration;

use super::guard::TOKEN;
use super::refusal::Refusal;

const INSTRUCTION: &str = "paceline-";

/// RFC 9110 7.6.1, and the fields of 11.7 that are meant for the next proxy.
fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authentication-info"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// Whether a route may add this header. The others frame the message, which is the connection's job.
pub(super) fn can_be_added(name: &HeaderName) -> bool {
    !is_hop_by_hop(name) && name != CONTENT_LENGTH
}

pub(super) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    if let Entry::Occupied(connection) = headers.entry(CONNECTION) {
        let lines = connection.iter().filter(|line| !line.as_bytes().eq_ignore_ascii_case(b"keep-alive"));
        let named = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
        let mut named: Vec<_> =
            named.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()).collect();
        connection.remove();
        // It must still be seen below.
        named.retain(|name| name != TRANSFER_ENCODING);
        named.iter().for_each(|name| _ = headers.remove(name));
    }
    while let Some(name) = headers.keys().find(|name| is_hop_by_hop(name)).cloned() {
        if name == TRANSFER_ENCODING {
            // RFC 9112 6.3: a length beside it is not the body's.
            headers.remove(CONTENT_LENGTH);
        }
        headers.remove(name);
    }
}

/// Gives `request` the caller's end-to-end headers and the route's, and obeys the caller's instructions.
pub(super) fn pass_on(
    mut request: RequestBuilder,
    mut headers: HeaderMap,
    added: &HeaderMap,
) -> Result<RequestBuilder, Refusal> {
    if headers.keys().any(|name| is_hop_by_hop(name) || is_instruction(name) || name == EXPECT) {
        request = take_own(request, &mut headers)?;
    }
    let mut previous = None;
    for (name, value) in added {
        if previous.replace(name) == Some(name) {
            headers.append(name, value.clone());
        } else {
            headers.insert(name, value.clone());
        }
    }
    Ok(request.headers(headers))
}

fn is_instruction(name: &HeaderName) -> bool {
    name.as_str().starts_with(INSTRUCTION)
}

/// Acts on the caller's headers that stop here, and removes them.
fn take_own(mut request: RequestBuilder, headers: &mut HeaderMap) -> Result<RequestBuilder, Refusal> {
    let is_chunked = |coding: &HeaderValue| coding.as_bytes().eq_ignore_ascii_case(b"chunked");
    if !headers.get_all(TRANSFER_ENCODING).iter().all(is_chunked) {
        return Err(Refusal::new(
            StatusCode::NOT_IMPLEMENTED,
            "invalid",
            "the only transfer coding is chunked",
        ));
    }
    while let Some(name) = headers.keys().find(|name| is_instruction(name)).cloned() {
        for value in headers.get_all(&name).iter().filter(|_| name != TOKEN) {
            request = obey(request, &name.as_str()[INSTRUCTION.len()..], value.to_str().unwrap_or_default())
                .map_err(|problem| Refusal::invalid(format!("the {name} header {problem}")))?;
        }
        headers.remove(name);
    }
    remove_hop_by_hop(headers);
    // hyper has already answered it.
    headers.remove(EXPECT);
    Ok(request)
}

fn obey(request: RequestBuilder, instruction: &str, value: &str) -> Result<RequestBuilder, &'static str> {
    let time = || duration::parse(value).map_err(|_| "must be a duration, such as 1.5 or 30s");
    let limit =
        || time().and_then(|time| if time.is_zero() { Err("must be more than zero") } else { Ok(time) });
    Ok(match instruction {
        "priority" => request.priority(value.parse().map_err(|_| "must be a whole number")?),
        "cost" => value.split(',').try_fold(request, add_cost)?,
        "deadline" => request.deadline(limit()?),
        "timeout" => request.timeout(limit()?),
        "max-wait" => request.max_wait(time()?),
        "idempotent" => request.idempotent(value.parse().map_err(|_| "must be true or false")?),
        _ => {
            return Err(
                "is unknown: use Paceline-Priority, -Cost, -Deadline, -Max-Wait, -Timeout or -Idempotent",
            );
        }
    })
}

fn add_cost(request: RequestBuilder, cost: &str) -> Result<RequestBuilder, &'static str> {
    let (amount, unit) = cost.trim().split_once(' ').unwrap_or((cost.trim(), "requests"));
    Ok(request.cost_in(unit.trim(), amount.parse().map_err(|_| "must be like 3 or 1500 tokens")?))
}
