# It passes TCP through, so TLS ends at the brokers. Clients use it to find the brokers, and then
# connect to each one's own address.
resource "aws_lb" "this" {
  name                             = var.name
  load_balancer_type               = "network"
  internal                         = true
  subnets                          = var.subnet_ids
  security_groups                  = [aws_security_group.this["balancer"].id]
  enable_cross_zone_load_balancing = true

  lifecycle {
    precondition {
      condition     = length(distinct(local.zones)) == 3
      error_message = "The three subnets must lie in three different zones."
    }
  }
}

resource "aws_lb_target_group" "brokers" {
  for_each = toset(local.client_ports)

  name                 = "${var.name}-${each.key}"
  vpc_id               = var.vpc_id
  protocol             = "TCP"
  port                 = local.ports[each.key]
  deregistration_delay = 30

  health_check {
    protocol            = "HTTPS"
    port                = local.ports.http
    path                = "/readyz"
    matcher             = "200"
    interval            = 10
    healthy_threshold   = 2
    unhealthy_threshold = 2
  }
}

resource "aws_lb_listener" "brokers" {
  for_each = aws_lb_target_group.brokers

  load_balancer_arn = aws_lb.this.arn
  protocol          = "TCP"
  port              = each.value.port

  default_action {
    type             = "forward"
    target_group_arn = each.value.arn
  }
}
