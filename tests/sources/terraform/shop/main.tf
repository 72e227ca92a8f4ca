variable "db_password" {
  type      = string
  sensitive = true
}

variable "admin_memory" {
  default = 8192
}

resource "aws_ecs_cluster" "main" {
  name = "prod"
}

module "web" {
  source      = "./modules/service"
  name        = "web"
  cluster     = aws_ecs_cluster.main.id
  cpu         = 4096 # sized for the sale of 2023
  memory      = "8192"
  target      = 60
  db_password = var.db_password
}

module "admin" {
  source      = "./modules/service"
  name        = "admin"
  cluster     = aws_ecs_cluster.main.id
  cpu         = 2048
  memory      = var.admin_memory
  target      = 50
  db_password = var.db_password
}

module "worker" {
  source = "./modules/worker"
}

resource "aws_ecs_service" "worker" {
  name            = "worker"
  cluster         = aws_ecs_cluster.main.arn
  task_definition = module.worker.task_definition
  desired_count   = 4
  launch_type     = "EC2"

  deployment_minimum_healthy_percent = 50

  ordered_placement_strategy {
    type  = "binpack"
    field = "memory"
  }
}

resource "aws_ecs_task_definition" "report" {
  for_each = { daily = { memory = 4096 }, weekly = { memory = 6144 } }
  family   = "report-${each.key}"
  container_definitions = jsonencode([
    { name = "app", image = "shop/report:3", cpu = 2048, memory = each.value.memory }
  ])
}

resource "aws_ecs_service" "report" {
  for_each        = aws_ecs_task_definition.report
  name            = "report-${each.key}"
  cluster         = aws_ecs_cluster.main.id
  task_definition = each.value.arn
  desired_count   = 1
}
