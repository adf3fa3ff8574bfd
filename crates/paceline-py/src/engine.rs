//! The client behind every Python interface that sends requests.

use paceline::settings::{Config, Options, Value};
use paceline::{Client, ClientBuilder, Error};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::convert;
use crate::hooks::AskCaller;
use crate::live::{Live, Paced};
use crate::records::{OrRaise, Snapshot};
use crate::reply::Reply;
use crate::request::{self, Delivery, Plan};
use crate::task::Task;

impl Paced for Client {
    fn change(&self, name: &str, value: &Value) -> Result<(), Error> {
        self.set(name, value)
    }

    fn vary(&self, changes: &Options) -> Result<Self, Error> {
        self.variant(changes)
    }
}

/// Connections, queues and settings. It holds no Python objects, so it takes part in no cycle.
#[pyclass(frozen, module = "paceline._native")]
pub(crate) struct Engine {
    client: Live<Client>,
    defaults: Options,
    classifies: bool,
}

#[pymethods]
impl Engine {
    /// `defaults` rank below every other source. If it `classifies`, each request's hooks give the verdicts.
    #[new]
    fn new(settings: &Bound<'_, PyDict>, defaults: &Bound<'_, PyDict>, classifies: bool) -> PyResult<Self> {
        let (py, defaults) = (settings.py(), convert::options(defaults)?);
        let config = Config::load(convert::options(settings)?).or_raise(py)?.with_defaults(defaults.clone());
        let client = Live::new(py, config, move |config| {
            let builder = ClientBuilder::from_config(config);
            if classifies { builder.classifier(AskCaller) } else { builder }.build()
        })?;
        Ok(Self { client, defaults, classifies })
    }

    fn __getnewargs__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyDict>, Bound<'py, PyDict>, bool)> {
        let settings = convert::dict(py, self.client.config().arguments())?;
        Ok((settings, convert::dict(py, &self.defaults)?, self.classifies))
    }

    /// A task that sends a request. `options["_settings"]` may change settings for it alone.
    fn request<'py>(
        &self,
        method: &str,
        url: &Bound<'py, PyAny>,
        options: &Bound<'py, PyDict>,
        hooks: &Bound<'_, PyAny>,
    ) -> PyResult<Task> {
        let changes = options.get_item(intern!(url.py(), "_settings"))?;
        let client =
            self.client.get(url.py(), changes.as_ref().map(|changes| changes.cast()).transpose()?)?;
        Task::new(hooks, |caller| {
            let Plan { request, delivery } = request::plan(&client, method, url, options, caller)?;
            Ok(async move {
                match delivery {
                    Delivery::Whole => request.send().await.map(Reply::whole),
                    Delivery::Stream => request.stream().await.map(Reply::streamed),
                    Delivery::Forward => request.forward().await.map(Reply::streamed),
                }
            })
        })
    }

    /// A task that reads the budget which such a request would spend.
    fn state<'py>(
        &self,
        url: &Bound<'py, PyAny>,
        options: &Bound<'py, PyDict>,
        hooks: &Bound<'_, PyAny>,
    ) -> PyResult<Task> {
        let client = self.client.get(url.py(), None)?;
        Task::new(hooks, |caller| {
            let Plan { request, .. } = request::plan(&client, "GET", url, options, caller)?;
            Ok(async { request.state().await.map(Snapshot) })
        })
    }

    fn set(&self, settings: &Bound<'_, PyDict>) -> PyResult<()> {
        self.client.set(settings)
    }

    /// Close idle connections. Requests in flight go on, and later ones open new connections.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.client.renew(py)
    }
}
