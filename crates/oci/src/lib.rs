//! OCI references, digests, manifests, layers and image building.
