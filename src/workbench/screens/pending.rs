//! Tracks a request to a background task, and its result.

use crate::support::error::Result;

/// Holds the latest request, and its result once that has arrived. The result of an older request is dropped.
#[derive(Debug)]
pub struct LatestRequest<Request, Response> {
    latest_request: Option<Request>,
    result: Option<Result<Response>>,
}

impl<Request, Response> Default for LatestRequest<Request, Response> {
    fn default() -> Self {
        Self { latest_request: None, result: None }
    }
}

impl<Request: Clone + PartialEq, Response> LatestRequest<Request, Response> {
    /// Records `request` as the current one. If it differs from the previous request, it is returned, and the caller
    /// must send it to the background task.
    pub fn request_if_new(&mut self, request: Request) -> Option<Request> {
        if self.latest_request.as_ref() == Some(&request) {
            return None;
        }
        *self = Self { latest_request: Some(request.clone()), result: None };
        Some(request)
    }

    /// Keeps `result` only if `request` is still the current one.
    pub fn receive(&mut self, request: &Request, result: Result<Response>) {
        if self.latest_request.as_ref() == Some(request) {
            self.result = Some(result);
        }
    }

    /// The result, including a failure. `None` until it arrives.
    pub fn result(&self) -> Option<&Result<Response>> {
        self.result.as_ref()
    }

    /// The response, if it has arrived and is not a failure.
    pub fn response(&self) -> Option<&Response> {
        self.result.as_ref()?.as_ref().ok()
    }
}
