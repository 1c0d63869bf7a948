// How the settings in force store one dataset. Every member comes to the same answer.
#pragma once

#include <memory>

#include "daemon/output/file_format.hpp"
#include "daemon/output/write_job.hpp"

namespace offramp::output {

// nullptr if the values are stored as they are.
std::unique_ptr<Encoder> make_encoder(Codecs& codecs, const WriteJob& job,
                                      const core::Dataset& dataset, const core::Form& form);

// All but where the values are.
DatasetLayout lay_out(Codecs& codecs, const WriteJob& job, const core::Dataset& dataset,
                      const core::Form& form);

}  // namespace offramp::output
