//! Registries other than distribution: Gitea, and the profiles of Quay, Harbor, ECR and Artifactory.

mod habits;
mod life;
