//! A rate-limited test server and a simulator on pretend time, for Paceline.
