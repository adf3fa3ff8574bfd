//! `paceline proxy`: the request loop behind an HTTP address, for clients that know nothing of limits.
//!
//! [`server`] accepts a [`caller`]. Each request passes the [`guard`], finds its upstream in [`routes`], and
//! goes out through [`forward`]. Whatever the proxy answers itself is a [`refusal`].

mod admin;
mod caller;
mod forward;
mod guard;
mod headers;
mod refusal;
mod routes;
mod server;
mod target;
mod upload;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use paceline::ClientBuilder;
use paceline::settings::Options;
use paceline_core::duration;

use crate::exit::Exit;
use crate::flags::SettingFlags;
use crate::logging;
use admin::Admin;
use forward::Proxy;
use guard::Guard;
use routes::Routes;
use server::Server;

/// Serve an API on a local address, with pacing, holds and safe retries for any client.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  paceline proxy --to https://api.example.com --rate 5/s\n  \
                        curl http://127.0.0.1:8080/items/1")]
pub(crate) struct Args {
    /// The upstream's URL [default: the routes in the settings file]
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    /// A header to add to every request, as 'Name: value'; {env.NAME} stands for a variable
    #[arg(short = 'H', long = "header", value_name = "HEADER", requires = "to")]
    headers: Vec<String>,
    /// The address, or the loopback port, to listen on; any but loopback needs a token
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080", value_parser = address)]
    listen: SocketAddr,
    /// A second address, for /metrics and /health
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    admin: Option<SocketAddr>,
    /// A file with the token that callers must present [default: $PACELINE_PROXY_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Another name by which callers reach the proxy; needs a token
    #[arg(long = "allow-host", value_name = "NAME")]
    allowed_hosts: Vec<String>,
    /// How long a caller may idle, take to send a request, or leave a response unread
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration::parse)]
    caller_timeout: Duration,
    /// How long requests may take to finish after SIGTERM or Ctrl-C
    #[arg(long, value_name = "DURATION", default_value = "25s", value_parser = duration::parse)]
    drain: Duration,
    #[command(flatten)]
    settings: SettingFlags,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse();
    port.map(|port: u16| (Ipv4Addr::LOCALHOST, port).into())
        .or_else(|_| text.parse())
        .map_err(|_| "write a port, or an IP address and a port such as 127.0.0.1:8080")
}

pub(crate) fn run(args: Args) -> anyhow::Result<Exit> {
    // One thread carries tens of thousands of requests a second, and wakes no other for each.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let recorder = args.admin.map(|_| admin::recorder());
    let _recording = recorder.as_ref().map(|recorder| metrics::set_default_local_recorder(recorder));
    let exit = runtime.block_on(serve(args, recorder.as_ref().map(|recorder| recorder.handle())));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    exit
}

async fn serve(args: Args, page: Option<admin::Page>) -> anyhow::Result<Exit> {
    ensure!(!args.caller_timeout.is_zero(), "--caller-timeout must be more than zero");
    let most_callers = server::make_room_for_callers()?;
    // The queue fills before the connections do, so that the excess is refused instead of left unanswered.
    let mut defaults = Options::default();
    defaults.set("max_queue", (most_callers * 9 / 10).to_string())?;
    let config = args.settings.config()?.with_defaults(defaults);
    let routes = match &args.to {
        Some(to) => Routes::one(to, &args.headers)?,
        None => Routes::from_file(config.section("routes"))?,
    };
    for route in routes.iter() {
        ensure!(!route.leads_to(args.listen), "{route} leads back to the proxy itself");
    }
    let guard = Guard::new(args.token_file.as_deref(), args.allowed_hosts)?;
    [Some(args.listen), args.admin].into_iter().flatten().try_for_each(|address| guard.permit(address))?;

    let builder = ClientBuilder::from_config(config);
    let client =
        if page.is_some() { builder.watch(paceline::metrics::watcher()) } else { builder }.build()?;
    let server = Server::new(args.caller_timeout, args.drain)?;
    let listener = server::listen(args.listen)?;
    let address = listener.local_addr()?;
    let mut lines = Vec::new();
    for route in routes.iter() {
        client.settings(route.url()).with_context(|| route.to_string())?;
        lines.push(format!("forwarding http://{address}{route}"));
    }
    let guard = Arc::new(guard);
    if let Some((address, page)) = args.admin.zip(page) {
        let listener = server::listen(address)?;
        lines.push(format!("serving /metrics and /health on http://{}", listener.local_addr()?));
        let admin = Admin::start(page, guard.clone(), server.stopping());
        server.serve_aside(listener, admin);
    }
    if !logging::is_quiet() {
        logging::line(&lines.join("\n"));
    }
    Ok(server.serve(listener, Proxy::new(client, routes, guard), most_callers).await)
}
