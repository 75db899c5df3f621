//! The examples of a Kubernetes cluster, with real kubeadm, containerd and CNI plug-ins.

mod control_plane;
mod examples;
mod workers;
