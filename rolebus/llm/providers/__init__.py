"""The ways to reach a model. A new one subclasses `base.Provider`, and gets a line in `choice.provider_for`.

A new protocol over HTTP is an `Api` in `http.APIS`, and a new company is a row in `services.SERVICES`.
"""
