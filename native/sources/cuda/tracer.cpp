#include "sources/cuda/tracer.h"

#include <chrono>
#include <cstdlib>
#include <string_view>

namespace otel_gpu::sources::cuda {

std::optional<Problem> Tracer::start(const otel_gpu_host* host) {
  host->set_clock(host, system_clock());
  host_ = host;
  devices_named_ = false;
  CuptiSearch search(host, driver_.version());
  const char* graphs = host->option(host, "graphs");
  look_at_driver();

  const std::lock_guard lock(lock_);
  search_ = std::move(search);
  settings_.host = host;
  settings_.whole_graphs = graphs && std::string_view(graphs) == "whole";
  wanted_ = true;
  paused_ = false;
  return collect_if_wanted();
}

void Tracer::poll() {
  const uint64_t now = system_now();
  look_at_driver();
  const otel_gpu_host* host = host_;
  const std::lock_guard lock(lock_);
  // The first chance to start, if CUDA_INJECTION64_PATH was someone else's or has been changed.
  if (const std::optional<Problem> problem = collect_if_wanted()) problem->warn(host);
  if (driver_ready_ && !exiting_ && collector_ && collector_->claimed()) {
    collector_->collect();
  } else {
    host->set_watermark(host, now);
  }
}

void Tracer::set_paused(bool paused) {
  look_at_driver();
  const std::lock_guard lock(lock_);
  // If CUPTI was ours to take before, a subscriber now is a profiler that has had its turn.
  if (paused_ && !paused && (injected_ || ever_claimed_)) settings_.needs_subscription = false;
  paused_ = paused;
  if (paused) release();
  if (const std::optional<Problem> problem = collect_if_wanted()) problem->warn(host_);
}

void Tracer::stop() {
  look_at_driver();
  const std::lock_guard lock(lock_);
  wanted_ = false;
  release();
}

void Tracer::on_injection() {
  injected_ = true;
  const std::lock_guard lock(lock_);
  if (const std::optional<Problem> problem = collect_if_wanted(true)) problem->warn(host_);
}

void Tracer::on_exit() {
  if (!belongs_to_this_process()) return;
  exiting_ = true;
  // Not for ever: a poll may be stuck in CUPTI, behind a device that has hung.
  const auto deadline = std::chrono::system_clock::now() + std::chrono::seconds(2);
  const std::unique_lock waits_for_a_poll(lock_, deadline);
}

void Tracer::look_at_driver() {
  if (exiting_) return;
  if (!driver_ready_ && driver_.initialised()) {
    driver_ready_ = true;
    // Exit handlers run last first, and by now the driver has registered its own.
    ::on_exit([](int, void* self) { static_cast<Tracer*>(self)->on_exit(); }, this);
  }
  if (!driver_ready_ || devices_named_) return;
  devices_named_ = true;
  const otel_gpu_host* host = host_;
  uint32_t index = 0;
  for (const Device& device : driver_.devices()) {
    host->add_device(host, index++, device.uuid.c_str(), device.name.c_str());
  }
}

std::optional<Problem> Tracer::collect_if_wanted(bool injecting) {
  // During cuInit, CUPTI on any other thread would wait for the driver, and the driver for us.
  if (!wanted_ || paused_ || exiting_ || !(injecting || driver_ready_)) return std::nullopt;
  if (collector_ && collector_->claimed()) return std::nullopt;
  wanted_ = false;  // stays so on a problem, and stops a nested injection meanwhile
  if (!collector_) {
    Cupti cupti;
    if (std::optional<Problem> problem = cupti.load(*search_)) return problem;
    collector_ = new Collector(cupti);
    if (settings_.whole_graphs && !injecting) {
      settings_.host->warn(
          settings_.host,
          "Tracing began after CUDA did, and CUPTI cannot record a graph whole "
          "if it was instantiated before. Set OTEL_GPU_GRAPHS=nodes to see those.");
    }
  }
  std::optional<Problem> problem = collector_->claim(settings_);
  wanted_ = collector_->claimed();
  ever_claimed_ |= wanted_;
  return problem;
}

void Tracer::release() {
  if (!exiting_ && collector_ && collector_->claimed()) collector_->release();
}

}  // namespace otel_gpu::sources::cuda
