output "bootstrap_servers" {
  description = "For Kafka clients, with SASL_SSL."
  value       = module.tierlog.bootstrap_servers
}

output "pulsar_url" {
  description = "For Pulsar clients, with a token."
  value       = module.tierlog.pulsar_url
}

output "url" {
  description = "The HTTP API and the console."
  value       = module.tierlog.url
}

output "store" {
  description = "The cold tier, for Spark."
  value       = module.tierlog.store
}

output "control_bucket" {
  description = "Holds releases, snapshots and `ca.pem`."
  value       = module.tierlog.control_bucket
}

output "admin_token_secret" {
  description = "The secret that holds the first admin's token."
  value       = module.tierlog.admin_token_secret
}

output "spark_role_arns" {
  description = "The read-only roles."
  value       = module.tierlog.spark_role_arns
}

output "nodes" {
  description = "The bookies and etcd members."
  value       = module.tierlog.nodes
}
