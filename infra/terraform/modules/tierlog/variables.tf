variable "name" {
  description = "Starts the name of every resource. Unique within the account."
  type        = string

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,22}[a-z0-9]$", var.name))
    error_message = "Use 2 to 24 lower-case letters, digits and hyphens, starting with a letter."
  }
}

variable "vpc_id" {
  description = "The VPC of the subnets."
  type        = string
}

variable "subnet_ids" {
  description = "Three private subnets in three zones, with a way out on port 443. Never reorder them."
  type        = list(string)

  validation {
    condition     = length(var.subnet_ids) == 3
    error_message = "Give three subnets."
  }
}

variable "wheelhouse" {
  description = "The folder that `make wheelhouse` fills: tierlog's wheel and all that it needs."
  type        = string

  validation {
    condition = (
      length(fileset(var.wheelhouse, "tierlog-*.whl")) == 1 &&
      length(fileset(var.wheelhouse, "tierlog-*-cp311-cp311-*linux*_x86_64.whl")) == 1
    )
    error_message = "The folder must hold one tierlog wheel, built for Python 3.11 on x86-64 Linux. Run `make wheelhouse`."
  }
}

variable "client_cidrs" {
  description = "Who may reach the load balancer and the brokers' Kafka, HTTP and Pulsar ports."
  type        = set(string)

  validation {
    condition     = alltrue([for cidr in var.client_cidrs : can(cidrnetmask(cidr)) && !endswith(cidr, "/0")])
    error_message = "Give IPv4 ranges such as 10.1.0.0/16, and not the whole internet."
  }
}

variable "monitoring_cidrs" {
  description = "Who may scrape the metrics of every server."
  type        = set(string)
  default     = []

  validation {
    condition     = alltrue([for cidr in var.monitoring_cidrs : can(cidrnetmask(cidr)) && !endswith(cidr, "/0")])
    error_message = "Give IPv4 ranges such as 10.1.0.0/16, and not the whole internet."
  }
}

variable "metrics_ca_pem" {
  description = "The authority of the client certificate that Prometheus shows to bookies and offloaders."
  type        = string
  default     = ""
}

variable "broker_count" {
  description = "How many brokers run."
  type        = number
  default     = 3

  validation {
    condition     = var.broker_count >= 2
    error_message = "One broker would have nobody to hand its partitions to: run at least 2."
  }
}

variable "offloader_count" {
  description = "How many offloaders run."
  type        = number
  default     = 2

  validation {
    condition     = var.offloader_count >= 1
    error_message = "Without an offloader the bookies fill up: run at least 1."
  }
}

variable "bookies" {
  description = "Each bookie's name, and the index of its subnet."
  type        = map(number)
  default     = { bookie-1 = 0, bookie-2 = 1, bookie-3 = 2 }

  validation {
    condition     = toset(values(var.bookies)) == toset([0, 1, 2])
    error_message = "Each of the subnets 0, 1 and 2 needs a bookie, and there are no others."
  }

  validation {
    condition     = alltrue([for name in keys(var.bookies) : can(regex("^bookie-[a-z0-9]{1,16}$", name))])
    error_message = "Name a bookie bookie-N, with up to 16 lower-case letters and digits for N."
  }
}

variable "etcd_members" {
  description = "Each etcd member's name, and the index of its subnet. Change one at a time."
  type        = map(number)
  default     = { etcd-1 = 0, etcd-2 = 1, etcd-3 = 2 }

  validation {
    condition     = toset(values(var.etcd_members)) == toset([0, 1, 2])
    error_message = "Each of the subnets 0, 1 and 2 needs a member, and there are no others."
  }

  validation {
    condition     = alltrue([for name in keys(var.etcd_members) : can(regex("^etcd-[a-z0-9]{1,16}$", name))])
    error_message = "Name a member etcd-N, with up to 16 lower-case letters and digits for N."
  }
}

variable "instance_types" {
  description = "x86-64 Nitro types. A change applies to the machines that are launched afterwards."
  type = object({
    etcd      = optional(string, "m7i.large")
    bookie    = optional(string, "m7i.large")
    broker    = optional(string, "c7i.large")
    offloader = optional(string, "m7i.large")
  })
  default = {}
}

variable "ami_id" {
  description = "An Amazon Linux 2023 image. By default, the newest one at the first apply."
  type        = string
  default     = null
}

variable "bookie_volume" {
  description = "Each bookie's gp3 volume. It can grow in place."
  type = object({
    size_gib       = optional(number, 200)
    iops           = optional(number, 3000)
    mib_per_second = optional(number, 250)
  })
  default = {}
}

variable "settings" {
  description = "More config-file keys for each role, such as { broker = { default_partitions = 6 } }."
  type = object({
    bookie    = optional(map(string), {})
    broker    = optional(map(string), {})
    offloader = optional(map(string), {})
  })
  default = {}

  validation {
    condition = alltrue([
      for key in flatten([for each in values(var.settings) : keys(each)]) :
      can(regex("^[a-z_]+$", key)) &&
      !can(regex("^(tls_.*|.*port|metrics_ca|auth|allow_unauthenticated|admin_token_file|metadata|store|data_dir|host|advertise|zone)$", key))
    ])
    error_message = "Write keys with underscores. Addresses, ports, paths, TLS and authentication are the module's to set."
  }
}

variable "extra_dns_names" {
  description = "Your own names for the load balancer, which the brokers' certificates then hold too."
  type        = list(string)
  default     = []
}

variable "certificate_authorities" {
  description = "A label for each authority that is trusted. The first one signs."
  type        = list(string)
  default     = ["a"]

  validation {
    condition     = length(var.certificate_authorities) > 0
    error_message = "Name at least one authority."
  }
}

variable "spark_readers" {
  description = "A read-only role for each entry: its namespaces, and who may assume it."
  type        = map(object({ namespaces = set(string), principal_arns = set(string) }))
  default     = {}

  validation {
    condition = alltrue([
      for reader in values(var.spark_readers) : length(reader.namespaces) > 0 && alltrue([
        for namespace in reader.namespaces : can(regex("^[A-Za-z0-9._-]+/[A-Za-z0-9._-]+$", namespace))
      ])
    ])
    error_message = "Give each reader its namespaces as tenant/name, without wildcards."
  }
}

variable "etcd_archive" {
  description = "A release of etcd 3.5.13 or later for x86-64 Linux. Point it at your own mirror if you have one."
  type        = object({ url = string, sha256 = string })
  default = {
    url    = "https://github.com/etcd-io/etcd/releases/download/v3.6.14/etcd-v3.6.14-linux-amd64.tar.gz"
    sha256 = "ffe840ff9295808e88cce2794a18a5ac87f12a5203c8314d0bf6aa119b41bac5"
  }
}

variable "settle_seconds" {
  description = "How long a restarted server must stay ready before the next one may restart."
  type        = number
  default     = 30
}

variable "history_days" {
  description = "How long etcd snapshots and old versions of objects are kept."
  type        = number
  default     = 7
}

variable "pulsar" {
  description = "Serves Pulsar's clients on port 6651."
  type        = bool
  default     = true
}

variable "glue" {
  description = "Keeps each topic's Iceberg table in AWS Glue, for Athena. The offloaders must be able to reach Glue."
  type        = bool
  default     = false
}
