// What the names that frameworks give to tensors say about them. Shapes and types are weighed in checkpoint.cpp.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tftune {

class TensorName {
 public:
  explicit TensorName(const std::string& name);

  /// With a star for each number, so that it stands for the same tensor of every block.
  std::string pattern() const;

  bool is_weight() const;
  bool is_bias() const;
  bool is_norm() const;
  bool is_convolution() const;

  /// Saved with the parameters, but not trained, as rotary frequencies are.
  bool is_buffer() const;

  /// An embedding table is indexed rather than multiplied.
  bool is_table() const;
  bool is_token_table() const;

  /// BERT and its descendants keep their token table in a module of several embeddings.
  bool is_encoder_table() const;
  bool in_encoder() const;
  bool in_decoder() const;
  bool in_numbered_block() const;

  bool is_vocabulary_head() const;
  bool is_label_head() const;

  /// Any part of a head, which need not run on every position.
  bool in_head() const;

  /// For a tensor of three dimensions: whether it holds a matrix for each expert, or for each attention head.
  bool is_expert_stack() const;
  bool is_head_stack() const;

  /// GGUF always stores a stack's matrices as [n, k].
  bool is_gguf_stack() const;

  /// Whether an expert's matrix leads back to the model's width.
  bool is_down_projection() const;

  struct Expert {
    std::string mixture;  ///< The start of the name, which all experts of one router share.
    int64_t index;
  };

  /// For a tensor that belongs to one expert.
  std::optional<Expert> expert() const;

 private:
  std::string name_;
  std::vector<std::string> path_;
  std::string layer_;  ///< "c_fc" for "h.0.mlp.c_fc.weight", and "codebooks" for "codebooks.3.weight".
};

}  // namespace tftune
